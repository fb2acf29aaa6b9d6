"""Transaction functions on the table that the drivers' tests make."""


def count(tx):
    return tx.execute("SELECT amount FROM notes WHERE name = 'count'").fetchone()[0]


def bump(tx):
    """Reads and then writes, so it loses an update unless it runs alone."""
    tx.execute("UPDATE notes SET amount = ? WHERE name = 'count'", (amount := count(tx) + 1,))
    return amount


def put(tx, name):
    tx.execute("INSERT INTO notes VALUES (?, 0)", (name,))


def names(tx):
    return [name for (name,) in tx.execute("SELECT name FROM notes WHERE name != 'count' ORDER BY name").fetchall()]


def ask(tx, query, *parameters):
    return tx.execute(query, parameters).fetchall()
