name: prepare
description: Gives a hosted runner Python, micromamba, and the disk space for several builds of torch.
runs:
  using: composite
  steps:
    - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      shell: bash
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - uses: mamba-org/setup-micromamba@v2
    - run: echo "CONDA_EXE=micromamba" >> "$GITHUB_ENV"
      shell: bash
