#!/bin/sh
# This is `pip`, `pip3` and `uv` in the sandbox. It starts the installer with the Python to install for.
tool=${0##*/}
for python in "${VIRTUAL_ENV:-/nonexistent}/bin/python" "${S3DIODE_PYTHON:-python3}" python3 python; do
    if command -v "$python" >/dev/null; then
        exec "$python" /.s3diode/tools/installer.py "${tool%3}" "$@"
    fi
done
if [ "$tool" = uv ] && [ -n "$S3DIODE_UV" ]; then
    exec "$S3DIODE_UV" "$@"
fi
echo "$tool: the sandbox has no Python" >&2
exit 127
