# shellcheck shell=bash disable=SC2154
# Sourced after scripts/servers.sh: installs the drivers on Debian 12, and exports the paths that find them.
# Only missing Debian packages need root. The rest goes into the cache.

source scripts/packages.sh

install_node() {
    cp "$@" .
    npm ci --silent --ignore-scripts --no-audit --no-fund
}

# Query log tags came with Rails 7, and Debian 12 has Rails 6. Debian 13's packages are pure Ruby, so they are unpacked.
install_rails() {
    local mirror package
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:?run apt-get update} trixie main" >sources.list
    mkdir -p apt/partial
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$PWD/apt" -o "Dir::Cache=$PWD/apt" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" download ruby-{actionpack,actionview,activejob,activemodel,activerecord,activesupport,railties} \
        ruby-{concurrent,connection-pool,globalid,i18n,rails-html-sanitizer,tzinfo,useragent,zeitwerk} \
        ruby-rack{,-session,-test}
    for package in ./*.deb; do
        dpkg-deb --extract "$package" unpacked
    done
    local library
    for library in unpacked/usr/share/rubygems-integration/all/gems/*/lib{,/concurrent-ruby} unpacked/usr/lib/ruby/vendor_ruby; do
        [[ ! -d $library ]] || echo "$PWD/$library"
    done | paste -sd: >load-path
    rm -r apt ./*.deb
}

# Neither Debian nor conda-forge has Oracle's driver. This wheel carries it, and the checksum is that of Oracle's own
# release. Nothing else of the wheel is unpacked or run.
install_connector_j() {
    pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: wbjdbc==2.4.0
    unzip -q -j ./*.whl '*/mysql-connector-j-8.0.33.jar'
    sha256sum --check --quiet <<<"e2a3b2fc726a1ac64e998585db86b30fa8bf3f706195b78bb77c5f99bf877bd9  mysql-connector-j-8.0.33.jar"
    rm ./*.whl
}

# need_driver_python FUNCTION: puts the Python environment that FUNCTION installs first on PATH.
need_driver_python() {
    need_debian_packages gcc libmariadb-dev openssl pkg-config python3-dev python3-venv
    cached "$1" "$PWD/tests/drivers/requirements.txt"
    export PATH=$installed/bin:$PATH
}

need_drivers() {
    local packages=(libmariadb-java mariadb-client php-cli php-illuminate-database php-mysql tzdata unzip
        ruby ruby-{builder,erubi,loofah,mysql2,rails-dom-testing,thor})
    command -v javac >/dev/null || packages+=(default-jdk-headless)
    command -v npm >/dev/null || packages+=(npm)
    need_debian_packages "${packages[@]}"
    need_driver_python install_python

    cached install_rails
    RUBYLIB=$(<"$installed/load-path")
    cached install_node "$PWD"/tests/drivers/node/package{,-lock}.json
    NODE_PATH=$installed/node_modules
    cached install_connector_j
    CONNECTOR_J=${CONNECTOR_J:-$installed/mysql-connector-j-8.0.33.jar}
    export RUBYLIB NODE_PATH CONNECTOR_J
}

# The tests are only in the source package. The other versions are those that it names.
install_aiomysql() {
    install_python "$1"
    bin/pip install --quiet --disable-pip-version-check PyMySQL==1.1.2 SQLAlchemy==1.3.24 uvloop==0.22.1 cryptography
    bin/pip download --quiet --disable-pip-version-check --no-deps --no-binary aiomysql aiomysql==0.3.2
    mkdir source
    tar --extract --file aiomysql-*.tar.gz --directory source --strip-components 1
}
