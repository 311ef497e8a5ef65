# shellcheck shell=bash
# Sourced from the repository's root. Each function installs only what is missing.

PATH=$PATH:/usr/sbin

cargo_target_folder() {
  cargo metadata --no-deps --format-version 1 |
    python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])'
}

# need_program PROGRAM DEBIAN_PACKAGE...: installs as root, and otherwise says how.
need_program() {
  command -v "$1" >/dev/null && return
  if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
    echo "$1 is missing. On Debian or Ubuntu: sudo apt-get install ${*:2}" >&2
    return 1
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${@:2}"
}

need_rust_target() {
  [[ -d $(rustc --print target-libdir --target "$1") ]] || rustup target add "$1"
}

# need_environment FOLDER PYTHON PIP_ARGUMENT...: a virtual environment, made again when the
# requirements change.
need_environment() {
  local wanted
  wanted="$PWD $* $(cat tests/requirements.* | cksum)"
  [[ -x $1/bin/python && $(cat "$1/installed" 2>/dev/null) == "$wanted" ]] && return
  "$2" -m venv --clear "$1"
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check "${@:3}"
  echo "$wanted" >"$1/installed"
}

# The official MCP servers and client. As root the tests run them as an ordinary user, who may not
# be able to read an interpreter in root's home, so they get the system's.
need_reference_programs() {
  local folder=tests/reference python=python3 wanted
  if ((EUID == 0)); then
    python=/usr/bin/python3
    need_program $python python3 && need_program /usr/bin/node nodejs || return
  fi
  need_program npm npm && need_program git git || return
  python=$($python -c 'import os, sys; print(os.path.realpath(sys.executable))')
  wanted="$python $(cat $folder/package-lock.json $folder/requirements.txt | cksum)"
  [[ $(cat $folder/.python/installed 2>/dev/null) == "$wanted" ]] && return
  rm -rf $folder/.python
  npm ci --prefix $folder --silent --ignore-scripts --no-audit --no-fund || return
  python3 -m pip --python "$python" install --quiet --disable-pip-version-check \
    --root-user-action ignore --only-binary :all: \
    --target $folder/.python --requirement $folder/requirements.txt || return
  echo "$python" >$folder/.python/interpreter
  echo "$wanted" >$folder/.python/installed
}

# For pytest. The tests of one file share their runners, so they stay together.
ON_EVERY_CORE=(--numprocesses auto --maxprocesses 8 --dist loadfile)

set_up_tests() {
  if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "The tests need python3 to be 3.11 or later." >&2
    return 1
  fi
  need_rust_target wasm32-wasip2
  need_environment .venv python3 --requirement tests/requirements.txt
  PATH=$PWD/.venv/bin:$PATH
  # Debian's numpy has no program of its own but this one.
  need_program /usr/bin/f2py3 python3-numpy || echo "The test of Debian's numpy cannot run." >&2
  need_program nginx nginx || echo "The test of two replicas cannot run without it." >&2
  need_reference_programs || echo "The tests in tests/reference cannot run." >&2
}
