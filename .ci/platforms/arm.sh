#!/usr/bin/env bash
# Makes FOLDER/python: Debian's Python for Arm64 under qemu, with this checkout and its requirements installed.
# usage: arm.sh FOLDER PIP REQUIREMENT...
set -euo pipefail
mkdir -p "$1" && folder=$(realpath "$1") && pip=$2 && shift 2
root=$folder/root

# apt keeps lists of its own here, so the system is not changed and root is not needed.
unpack() {
    local architecture=$1 state=$folder/apt-$1 into=$2 && shift 2
    mkdir -p "$state/lists/partial" "$state/archives/partial" && : >"$state/status"
    local options=(-qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" -o "Dir::Cache=$state"
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$state/status" -o "APT::Sandbox::User=$(id -un)")
    apt-get "${options[@]}" update
    apt-get "${options[@]}" -y --download-only --no-install-recommends install "$@"
    for package in "$state"/archives/*.deb; do dpkg -x "$package" "$into"; done
    rm -r "$state"
}
unpack "$(dpkg --print-architecture)" "$folder/qemu" qemu-user-static
unpack arm64 "$root" python3 libstdc++6
python=$(realpath "$root/usr/bin/python3") && version=${python##*python}

site=$root/usr/lib/python3/dist-packages
"$pip" install -q --no-warn-conflicts --target "$site" --python-version "$version" --only-binary=:all: \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 "$@"
"$pip" install -q --no-warn-conflicts --target "$site" --no-deps -e .

# Zig's compiler links native files for Arm.
"$pip" install -q ziglang
zig=$("$pip" show ziglang | sed -n 's/^Location: //p')/ziglang/zig

# qemu 7.2 shows the host's cpuinfo, on which `import onnxruntime` crashes. These are the lines of a Neoverse N1.
mkdir -p "$root/proc"
for core in $(seq 0 $(($(nproc --all) - 1))); do
    printf '%s\t: %s\n' processor "$core" \
        Features 'fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp' \
        'CPU implementer' 0x41 'CPU architecture' 8 'CPU variant' 0x3 'CPU part' 0xd0c 'CPU revision' 1
    echo
done >"$root/proc/cpuinfo"

# `-0` makes the script `sys.executable`, so that child processes are emulated too.
cat >"$folder/python" <<END
#!/bin/sh
export PYTHONHOME="$root/usr" TRACER_TEST_EMULATED=qemu CC="$zig cc -target aarch64-linux-gnu"
exec "$folder/qemu/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$root" -0 "\$0" "$python" "\$@"
END
chmod +x "$folder/python"
