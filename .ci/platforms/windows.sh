#!/usr/bin/env bash
# Makes FOLDER/python: Python for Windows under Wine, with this checkout and its requirements installed.
# usage: CONDA=micromamba SUDO=sudo windows.sh FOLDER PIP REQUIREMENT...
set -euo pipefail
mkdir -p "$1" && folder=$(realpath "$1") && pip=$2 && shift 2
# Later ones call functions that Wine 8 lacks.
version=3.11

[ -n "$CONDA" ] || { echo "Python for Windows comes from conda-forge: install micromamba, mamba or conda" >&2 && exit 1; }
command -v wine >/dev/null || { $SUDO apt-get update -qq && $SUDO apt-get install -qq -y --no-install-recommends wine wine64; }
CONDA_SUBDIR=win-64 "$CONDA" create -q -y -p "$folder/home" --override-channels -c conda-forge "python=$version" m2w64-gcc
site=$folder/home/Lib/site-packages
"$pip" install -q --no-warn-conflicts --target "$site" --python-version $version --only-binary=:all: --platform win_amd64 --no-compile "$@" colorama
"$pip" install -q --no-warn-conflicts --target "$site" --no-deps -e .
# A path without a drive would lead elsewhere from the temporary folder.
sed -i "/^MAPPING/s|'/|'Z:/|g" "$site"/__editable__*_finder.py

# Microsoft's C runtime, which comes with that Python, is used in place of Wine's. Wine's Python needs pipes for its
# standard streams.
cat >"$folder/python" <<END
#!/usr/bin/env bash
set -o pipefail
export TRACER_TEST_EMULATED=wine WINEPREFIX="$folder/prefix" WINEDEBUG=-all
export WINEPATH="Z:$folder/home/Library/bin;Z:$folder/home/Library/mingw-w64/bin"
export WINEDLLOVERRIDES="mscoree,mshtml=;winedbg.exe=d;ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b"
# Compiled tests hold their paths, so Linux must not find these.
export PYTHONPYCACHEPREFIX="Z:$folder/bytecode"
wine "$folder/home/python.exe" "\$@" </dev/null 2>&1 | cat
END
chmod +x "$folder/python"
