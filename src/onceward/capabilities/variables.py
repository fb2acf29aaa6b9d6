"""What the name of an environment variable says about its bearing on which system a server writes to.

Any variable may choose that system, so every one counts unless it is known to be incidental. An incidental variable
that is missing here costs a question after a restart. One that is wrongly listed could send a write elsewhere.
"""

import fnmatch
import re

from onceward.policy.secret_names import words_of

# Variables that differ between terminals, logins and launches of a client. `*` stands for any text, and must not reach
# into a service's own names: `LD_*` would take in LaunchDarkly's key, and `*_SESSION_ID` a site's login.
_INCIDENTAL = {
    "shells": "_ PWD OLDPWD SHLVL SHELL LOGNAME HOSTNAME MAIL PS[0-4] PROMPT PROMPT_COMMAND RPROMPT HISTFILE* HISTSIZE "
    "HISTCONTROL HISTTIMEFORMAT BASH_FUNC_* ZSH ZSH_* ZDOTDIR USER_ZDOTDIR __FISH* SUDO_* DIRENV_* STARSHIP_* POSH_* "
    "P9K_* _P9K_* ATUIN_* FZF_* EDITOR VISUAL PAGER *_PAGER GIT_EDITOR BROWSER LESS LESSOPEN LESSCLOSE MOTD_SHOWN "
    "SHELL_SESSION_* MCFLY_* MANPAGER QTERM_* Q_TERM Q_SET_PARENT_CHECK FIG_TERM* IN_NIX_SHELL NIX_BUILD_TOP",
    "terminals": "TERM TERM_* TERMINFO* TERMCAP TERMINAL TERMINAL_EMULATOR COLORTERM COLORFGBG COLUMNS LINES NO_COLOR "
    "FORCE_COLOR CLICOLOR* LS_COLORS LSCOLORS TMUX TMUX_PANE STY WINDOW WINDOWID ZELLIJ* ITERM_* KITTY_* WEZTERM_* "
    "ALACRITTY_* GHOSTTY_* WARP_IS_* WARP_HONOR_PS1 KONSOLE_* VTE_* WT_SESSION WT_PROFILE_ID CONEMU* TTY *_TTY "
    "WARP_*SESSION* TMUX_* TILIX_* TERMINATOR_* GUAKE_* CMUX_* BYOBU_* MSYSTEM*",
    "language": "LANG LANGUAGE LC_ALL LC_CTYPE LC_MESSAGES LC_TERMINAL* LC_TIME LC_NUMERIC LC_COLLATE LC_MONETARY "
    "LC_NAME LC_ADDRESS LC_PAPER LC_TELEPHONE LC_MEASUREMENT LC_IDENTIFICATION TZ",
    "search paths": "PATH PATHEXT MANPATH INFOPATH FPATH PSMODULEPATH LD_LIBRARY_PATH LD_PRELOAD DYLD_* TMP TEMP "
    "TMPDIR TEMPDIR",
    "logins": "SSH_AUTH_SOCK SSH_AGENT_* SSH_CLIENT SSH_CONNECTION SSH_ASKPASS* GPG_AGENT_INFO DISPLAY WAYLAND_* "
    "XAUTHORITY DBUS_* XDG_SESSION_* XDG_SEAT* XDG_VTNR XDG_RUNTIME_DIR XDG_CURRENT_DESKTOP XDG_ACTIVATION_TOKEN "
    "XDG_*_DIRS XDG_MENU_PREFIX ORIGINAL_XDG_* DESKTOP_SESSION DESKTOP_STARTUP_ID SESSION_MANAGER GNOME_* KDE_* GIO_* "
    "GJS_* GTK_* GDK_* QT_* GDMSESSION HYPRLAND_* SWAYSOCK I3SOCK SNAP SNAP_* APPDIR APPIMAGE ARGV0 OWD "
    "NIRI_SOCKET ICEAUTHORITY XCURSOR_* PAM_KWALLET* KRB5CCNAME",
    "service managers": "INVOCATION_ID JOURNAL_STREAM NOTIFY_SOCKET LISTEN_FD* WATCHDOG_USEC MEMORY_PRESSURE_* "
    "SYSTEMD_* MANAGERPID* POD_NAME POD_IP POD_UID GITHUB_RUN_* GITHUB_ENV GITHUB_PATH GITHUB_OUTPUT GITHUB_STATE "
    "GITHUB_STEP_SUMMARY RUNNER_NAME RUNNER_TRACKING_ID ECS_CONTAINER_METADATA_* ECS_AGENT_URI K_REVISION DYNO "
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI AWS_LAMBDA_LOG_STREAM_NAME FLY_MACHINE_* FLY_ALLOC_ID FLY_PRIVATE_IP",
    "macOS": "XPC_* __CF* COMMAND_MODE SECURITYSESSIONID LAUNCHINSTANCEID MALLOC* OSLOGRATELIMIT",
    "Windows": "=* SESSIONNAME CLIENTNAME LOGONSERVER EFC_* FPS_BROWSER_* WSL_INTEROP WSLENV",
    "editors": "VSCODE_* ELECTRON_* CHROME_DESKTOP CHROME_CRASHPAD_* CURSOR_AGENT CURSOR_CLI* ZED_TERM NVIM "
    "NVIM_LOG_FILE VIM VIMRUNTIME INSIDE_EMACS GIT_ASKPASS APPLICATION_INSIGHTS_NO_* "
    "INTELLIJ_* __INTELLIJ_* IDEA_INITIAL_DIRECTORY PYCHARM_* PYDEVD_* DEBUGPY_* BUNDLED_DEBUGPY_PATH JPY_* "
    "REMOTE_CONTAINERS* ZED_WINDOW_ID ZED_ENVIRONMENT",
    "clients": "CLAUDECODE CLAUDE_CODE_* CLAUDE_AGENT_SDK_* CLAUDE_ENV_FILE CLAUDE_SESSION_ID ENABLE_IDE_INTEGRATION "
    "CODEX_SANDBOX* CODEX_THREAD_ID CODEX_MANAGED_* GEMINI_CLI* AGENT_SESSION_ID MCP_TIMEOUT MCP_TOOL_TIMEOUT "
    "CLAUDE_EFFORT CLAUDE_PLUGIN_ROOT ANTHROPIC_*MODEL MAX_THINKING_TOKENS MAX_MCP_OUTPUT_TOKENS AI_AGENT OPENCODE "
    "CODEX_SESSION_ID CODEX_CI GEMINI_SESSION_ID OPENCODE_SESSION_ID GOOSE_SESSION_ID COPILOT_*SESSION_ID",
    "runtimes": "VIRTUAL_ENV* CONDA_* _CE_* _CONDA_* MAMBA_* PYENV_* PYTHONPATH PYTHONUNBUFFERED PYTHONIOENCODING "
    "PYTHONSTARTUP PYTHON_BASIC_REPL UV UV_* PIP_* NVM_* FNM_* VOLTA_HOME NODE NODE_OPTIONS NODE_PATH NODE_NO_WARNINGS "
    "NPM_CONFIG_* NPM_PACKAGE_* NPM_LIFECYCLE_* NPM_COMMAND NPM_*EXECPATH INIT_CWD COLOR COREPACK_* ASDF_* MISE_* "
    "__MISE_* HOMEBREW_* PYTEST_* COVERAGE_FILE COVERAGE_PROCESS_* PNPM_* BUN_INSTALL* PIXI_* POETRY_ACTIVE "
    "PYTHON_VERSION PYTHON_SHA256 NODE_VERSION YARN_VERSION",
    "logs and traces": "DEBUG *LOG_LEVEL *LOGLEVEL RUST_LOG RUST_BACKTRACE OTEL_* TRACEPARENT TRACESTATE BAGGAGE",
    "any program": "*_PID *_PPID *_TRACE_ID *_LAUNCH_ID *_CACHE_DIR *_CACHE_HOME *_TMPDIR",
}
_INCIDENTAL_NAME = re.compile("|".join(map(fnmatch.translate, " ".join(_INCIDENTAL.values()).split())), re.IGNORECASE)
# These match a pattern above, but say where a package is published.
_NOT_INCIDENTAL = re.compile(r"UV_PUBLISH_.*|NPM_CONFIG_REGISTRY", re.IGNORECASE)
# The system sets these by itself. A configuration that sets one is naming a host, a screen or a client for its server.
_CHOSEN_IF_CONFIGURED = {"HOSTNAME", "DISPLAY", "NODE", "MAIL", "CLIENTNAME", "BROWSER"}

# A name that ends in one of these words usually says where a server writes, so a person is shown its value.
_ADDRESS_WORDS = {"url", "uri", "dsn", "host", "endpoint", "server", "domain"}
_PLACE_WORDS = {
    *("database", "db", "schema", "region", "profile", "env", "environment", "stage", "project", "site", "account"),
    *("workspace", "org", "organization", "team", "tenant", "cluster", "context", "namespace", "bucket", "repo"),
}
# PostgreSQL's names are not split into words.
_JOINED_NAMES = {"pghost": "host", "pgdatabase": "database", "kubeconfig": "cluster"}


def is_incidental(name: str, *, is_configured: bool) -> bool:
    """`is_configured` says that the server's `env` sets the variable, so that it is not merely inherited."""
    if _NOT_INCIDENTAL.fullmatch(name) or (is_configured and name.upper() in _CHOSEN_IF_CONFIGURED):
        return False
    return _INCIDENTAL_NAME.match(name) is not None


def names_an_address(name: str) -> bool:
    """Whether a variable or an option has a name such as `DATABASE_URL` or `--host`."""
    return _subject(name) in _ADDRESS_WORDS


def says_where(name: str) -> bool:
    """Whether it names an address, or has a name such as `AWS_PROFILE`, `DB_NAME` or `--project-id`."""
    return names_an_address(name) or _subject(name) in _PLACE_WORDS


def _subject(name: str) -> str:
    """The word of a name that says what its value is."""
    words = words_of(name)
    if words and words[-1] in ("name", "id"):
        words.pop()
    return _JOINED_NAMES.get(words[-1], words[-1]) if words else ""
