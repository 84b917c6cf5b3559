#!/bin/sh
# Builds this machine's release archive and its checksum in dist/.
#   scripts/release.sh        for the CPU
#   scripts/release.sh cuda   with CUDA too; it needs nvcc
set -eu
cd "$(dirname "$0")/.."
features=${1:-}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

cargo install --locked --path . --features "$features" --root "$stage" --no-track
version=$("$stage/bin/terminator-llm" --version | cut -d ' ' -f 2)
name=terminator-llm-$version-$(rustc --print host-tuple)${features:+-$features}
mv "$stage/bin" "$stage/$name"
# Tracked files only: deploy/ is where a .env with a key would lie.
git archive HEAD LICENSE README.md CHANGELOG.md docs deploy | tar -x -C "$stage/$name"
cp crates/server/playground/vendor/LICENSES.txt "$stage/$name/LICENSES-playground.txt"

mkdir -p dist
cd dist
tar -czf "$name.tar.gz" --owner=0 --group=0 -C "$stage" "$name"
sha256sum "$name.tar.gz" > "$name.tar.gz.sha256"
echo "dist/$name.tar.gz"
