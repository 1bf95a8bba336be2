# Builds every package from a tag, and keeps them as the run's artifact. It publishes nothing.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  dist:
    runs-on: ubuntu-latest
    container: debian:12
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends git make ca-certificates
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$PWD"
      - name: The tag is the version
        run: test "$GITHUB_REF_NAME" = "v$(make -s version)"
      - run: make dist
      - uses: actions/upload-artifact@v4
        with:
          name: bpftrace-py-${{ github.ref_name }}
          path: build/dist
          if-no-files-found: error
