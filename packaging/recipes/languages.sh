#!/bin/sh
# The languages of sandbox_run_code, their package managers and the usual data libraries,
# on Debian 12 or later:
#
#   cubby image build --from debian:12 --network web --script languages.sh languages
set -eu

apt-get update
apt-get install -y --no-install-recommends \
    ca-certificates curl file git jq less procps unzip xz-utils zip fonts-dejavu-core \
    build-essential cmake pkg-config libboost-dev libeigen3-dev \
    python3 python3-dev python3-pip python3-venv python-is-python3 \
    python3-bs4 python3-matplotlib python3-numpy python3-openpyxl python3-pandas python3-pil \
    python3-plotly python3-requests python3-scipy python3-seaborn python3-sklearn python3-sympy \
    nodejs npm node-typescript \
    default-jdk-headless maven \
    golang-go rustc \
    ruby ruby-dev \
    r-base-core r-base-dev r-recommended r-cran-data.table r-cran-dplyr r-cran-ggplot2 \
    r-cran-jsonlite r-cran-readr r-cran-tidyr
apt-get clean

# The first plot would otherwise index the fonts, in every new sandbox.
python3 -c 'import matplotlib.pyplot'
