#!/usr/bin/env bash
# Installs the CPU peers on Debian or Ubuntu. scikit-fda needs an environment of its own,
# with a scikit-learn that has no build for Python 3.15. Name another Python as the argument.
set -euo pipefail
apt-get update
apt-get install -y --no-install-recommends r-cran-rrcov
"${1:-python3.12}" -m venv .venv-skfda
.venv-skfda/bin/pip install scikit-fda==0.10.1 multimethod==1.12 'scikit-learn<1.7'
