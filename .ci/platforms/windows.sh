#!/usr/bin/env bash
# Makes FOLDER/python: Python for Windows under Wine, with this checkout and its requirements installed.
# usage: CONDA=micromamba windows.sh FOLDER PIP REQUIREMENT...
set -euo pipefail
mkdir -p "$1" && folder=$(realpath "$1") && pip=$2 && shift 2
# Later ones call functions that Wine 8 lacks.
version=3.11

CONDA_SUBDIR=win-64 "$CONDA" create -q -y -p "$folder/home" --override-channels -c conda-forge "python=$version"
site=$folder/home/Lib/site-packages
"$pip" install -q --target "$site" --python-version $version --only-binary=:all: --platform win_amd64 --no-compile "$@"
"$pip" install -q --target "$site" --no-deps -e .

# Microsoft's C runtime, which comes with that Python, is used in place of Wine's. Wine's Python needs pipes for its
# standard streams.
cat >"$folder/python" <<END
#!/usr/bin/env bash
set -o pipefail
export TRACER_TEST_EMULATED=wine WINEPREFIX="$folder/prefix" WINEDEBUG=-all WINEPATH="Z:$folder/home/Library/bin"
export WINEDLLOVERRIDES="mscoree,mshtml=;winedbg.exe=d;ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b"
# Compiled tests hold their paths, so Linux must not find these.
export PYTHONPYCACHEPREFIX="Z:$folder/bytecode"
wine "$folder/home/python.exe" "\$@" </dev/null 2>&1 | cat
END
chmod +x "$folder/python"
