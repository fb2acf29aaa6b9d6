import sys

import click


@click.command("demo", short_help="See a write survive a lost reply and a killed proxy.")
@click.option("--console", is_flag=True, help="Then open the console, with an approval and a doubt to decide.")
def command(console: bool) -> None:
    """Lose a reply and kill the proxy in mid-write, with the guard off and on, and show what a helpdesk then holds."""
    import asyncio

    from onceward.drill import demo

    passed = asyncio.run(demo.run(then_console=console))
    sys.exit(0 if passed else 1)
