name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
  # A trial, which publishes nothing.
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-musl, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm }
          - { target: aarch64-apple-darwin, runner: macos-26 }
          - { target: x86_64-apple-darwin, runner: macos-26-intel }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - if: runner.os == 'Linux'
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Build, pack and run the tour
        run: |
          rustup toolchain install stable --profile minimal
          RUSTUP_TOOLCHAIN=stable .ci/package "$TARGET" dist
      - name: Check that the tag is the version
        if: github.event_name == 'push'
        run: test -f "dist/tidecell-$GITHUB_REF_NAME-$TARGET.tar.gz"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          # npm's main package is made again once all platforms are there.
          path: |
            dist/*
            !dist/tidecell-[0-9]*.tgz
          if-no-files-found: error

  assemble:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - run: packages/build.sh dist
      - uses: actions/upload-artifact@v7
        with:
          name: release
          path: dist/*
          if-no-files-found: error

  github:
    needs: assemble
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: release
      - name: Publish the archives, the packages and their checksums
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: |
          sha256sum --check tidecell-*.sha256
          sha256sum tidecell-*.{tar.gz,whl,tgz} >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease="$PRERELEASE" \
            tidecell-*.{tar.gz,whl,tgz} SHA256SUMS

  # Both registries must know this workflow as a trusted publisher.
  pypi:
    needs: github
    if: vars.PUBLISH_PACKAGES == 'true'
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: release
      - run: mkdir dist && mv tidecell-*.whl dist
      - uses: pypa/gh-action-pypi-publish@release/v1

  npm:
    needs: github
    if: vars.PUBLISH_PACKAGES == 'true'
    runs-on: ubuntu-24.04
    environment: npm
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: release
      - uses: actions/setup-node@v6
        with:
          node-version: 24
          registry-url: https://registry.npmjs.org
      - name: Publish the binaries, and then the package that needs them
        env:
          TAG: ${{ contains(github.ref_name, '-') && 'next' || 'latest' }}
        run: |
          for package in ./tidecell-{linux,darwin}-*.tgz ./tidecell-[0-9]*.tgz; do
            # An earlier attempt may have got this far.
            id=$(tar -xOf "$package" package/package.json | jq -r '.name + "@" + .version')
            [[ -n $(npm view "$id" version 2>/dev/null) ]] || npm publish --access public --tag "$TAG" "$package"
          done
