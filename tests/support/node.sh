# For the scripts that install packages from npm. Read it with `.` from the project's root.

# use_node CACHE: see that the PATH has Node.js 22 or later. If the system has none, it is installed in CACHE.
use_node() {
  export PATH="$1/node/bin:$PATH"
  if ! node -e 'process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)' 2>/dev/null; then
    command -v micromamba >/dev/null || { echo "$0: needs Node.js 22 or later, or micromamba to get it" >&2; exit 1; }
    micromamba create --yes -p "$1/node" -c conda-forge 'nodejs>=22'
    hash -r
  fi
}
