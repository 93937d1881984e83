name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    # Debian's Chromium is a plain package, and Ubuntu's a snap. The hosts' sandboxes need namespaces.
    container:
      image: rust:1.95-trixie
      options: --init --privileged
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/run
