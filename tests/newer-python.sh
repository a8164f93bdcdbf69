#!/bin/sh
# Prints the path of a Python on which pip picks Django 6. If there is none, it installs one with micromamba.
set -eu

for candidate in python3.14 python3.13 python3.12 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[2-9]*/bin/python \
    "$PWD/.cache/python/bin/python"; do
    if "$candidate" -c 'import ensurepip, sqlite3, ssl' 2>/dev/null; then
        echo "$candidate"
        exit
    fi
done
micromamba create -qy -p "$PWD/.cache/python" -c conda-forge python=3.13 >&2
echo "$PWD/.cache/python/bin/python"
