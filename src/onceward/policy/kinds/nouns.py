"""English nouns that bear on a tool's kind, in the singular."""

from onceward.policy.kinds.words import word_set

TRANSACTIONS = word_set("booking checkout order payment payout purchase refund swap trade transaction transfer")

JOBS = word_set(
    "action actor agent automation backup campaign dag deployment flow job payroll pipeline playbook task workflow"
)

COMMANDS = word_set(
    """applescript bash cli cmd code command input javascript js key keystroke powershell process python script shell
    stdin terminal test"""
)

INQUIRIES = word_set(
    """analysis arithmetic audit calculation check diagnostic inspection lookup query readonly report research search
    validation"""
)

SERVICES = word_set("auth authentication container daemon instance login machine server service simulator vm")

# Generating one of these usually costs money, or leaves a new object on the server.
MEDIA = word_set(
    """audio avatar image invoice key music payment photo picture presentation song speech video voice wallet"""
)

# Generating one of these only computes an answer.
COMPUTED = word_set(
    """analysis answer chart code completion diagram diff example explanation graph guid hash insight map mermaid
    mindmap number outline password plot preview prompt qr qrcode query random recommendation regex report schema
    snippet sql statistic suggestion summary text type uuid visualization"""
)

# Even creating one of these often only draws it.
DRAWINGS = word_set("chart diagram graph heatmap map mindmap plot preview qr visualization")

# Writing one of these adds one more, even when it is written to a named place.
ENTRIES = word_set("comment draft email entry event log memo memory message new note point post record review")

# Writing to one of these replaces what was there.
PLACES = word_set(
    """buffer cell characteristic clipboard config configuration content csv doc document excel file html metadata pdf
    preference presentation project property range register scene setting sheet state value variable workbook
    worksheet"""
)

# A description that opens by creating or sending one of these overrules a name that sounds like a read.
LASTING = TRANSACTIONS | word_set(
    """account charge comment email invitation invoice issue job listing mail message new notification post sms task
    ticket user"""
)

# A name or a description that has no verb, and speaks of one of these, is about something to be read.
INFORMATION = word_set(
    """algorithm analysis analytics analyzer availability balance calculator catalog changelog checker converter count
    current data definition detail diagram direction distance doc documentation explorer faq finder forecast guide
    health history imagery info information insight inspector instruction inventory latest leaderboard listing logs
    metadata metric news outline overview plot price progress quote ranking rate reader reasoning recommendation
    reference research result schema searcher size snapshot stat state statistic status summary thinking thought time
    tip total tree trend trending uptime usage validator version viewer weather whoami"""
)

# A tool with one of these in its name drives a user interface.
INTERFACES = word_set("appium browser keyboard mouse nvim playwright puppeteer selenium vim")
