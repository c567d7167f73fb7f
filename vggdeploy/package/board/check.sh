#!/bin/sh
# Builds the library and proves the deployment. Arguments go to CMake, such as -DCMAKE_PREFIX_PATH=/opt/onnxruntime.
set -eu
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
cmake -S "$here" -B "$here/build" "$@"
cmake --build "$here/build"

# An engine that was built from the ONNX file is what will be deployed.
model=$here/model.onnx
if [ -e "$here/model.engine" ]; then model=$here/model.engine; fi
echo "Checking $model"
exec "$here/build/vggdeploy/vggdeploy-check" "$model" "$here/sample.png" "$here/expected.json"
