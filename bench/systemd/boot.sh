#!/bin/sh
# Runs as root in the virtual machine. The results go to the second serial port.
exec >/dev/ttyS1 2>&1
dpkg --install /opt/test/cubby_*.deb || exit
for who in user root; do
    echo "### $who"
    runuser --login "$who" -c 'bash /opt/test/starts.sh'
done
echo '### end'
stty -F /dev/ttyS1 sane # Waits for the port to drain.
