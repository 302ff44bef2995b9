# The host runs commands through a serial port: to set the clock after a sleep, and to give a clone its own identity. Nothing is
# installed for this. To do without it, put "vendor_data: {enabled: false}" in the user data.
if mkdir /run/dormouse-listener 2> /dev/null; then
  setsid sh -c '
    cd /
    while :; do
      for port in /sys/class/virtio-ports/*; do
        read -r name < "$port/name" && [ "$name" = dev.dormouse.shell ] && sh 0<> "/dev/${port##*/}" >&0
      done
      sleep 1
    done' < /dev/null > /dev/null 2>&1 &
fi
