# On a tag such as v0.1.0, builds a wheel and a binary archive for each system, and attaches them to
# a draft release. A maintainer publishes the draft. Nothing is sent to a package registry.
name: release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
permissions: {}
defaults:
  run:
    shell: bash

jobs:
  # This job runs the build scripts of dependencies, so its token can only read.
  build:
    strategy:
      matrix:
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { target: aarch64-apple-darwin, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      ARCHIVE: s3diode-${{ github.ref_name }}-${{ matrix.target }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"

      - name: Build the wheel
        uses: PyO3/maturin-action@e83996d129638aa358a18fbd1dfb82f0b0fb5d3b # v1.51.0
        with:
          maturin-version: v1.16.0
          rust-toolchain: 1.95.0
          target: ${{ matrix.target }}
          # On Linux this builds in a container with glibc 2.28. On macOS it has no effect.
          manylinux: "2_28"
          args: --release --locked --out dist

      - name: Install the wheel, and put its binary in an archive
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --no-index dist/*.whl
          mkdir "$ARCHIVE"
          cp "$RUNNER_TEMP/venv/bin/s3diode" CHANGELOG.md LICENSE README.md "$ARCHIVE"
          tar -czf "dist/$ARCHIVE.tar.gz" "$ARCHIVE"

      - name: Let the runner start a sandbox
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y bubblewrap
          # Ubuntu 24.04 restricts user namespaces. The runner is thrown away after this job.
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0

      - name: Smoke-test the wheel and the archive
        run: |
          tar -xzf "dist/$ARCHIVE.tar.gz" -C "$RUNNER_TEMP"
          for binary in "$RUNNER_TEMP/venv/bin/s3diode" "$RUNNER_TEMP/$ARCHIVE/s3diode"; do
            "$RUNNER_TEMP/venv/bin/python" scripts/smoke_test.py "$binary" "${GITHUB_REF_NAME#v}"
          done

      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  # Only this job can write to the repository, and it runs nothing that was built or checked out.
  draft:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: dist
          merge-multiple: true
      - name: Attach the files and their checksums to a draft release
        working-directory: dist
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- *.whl *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" ./* --draft --verify-tag \
            --title "s3diode ${GITHUB_REF_NAME#v}" --notes "CHANGELOG.md lists the changes."
