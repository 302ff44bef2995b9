# Gives a clone its own identity, once. It needs $machine_id, $new_name and $new_keys.
(
  set -e
  marker=/var/lib/dormouse-clone
  [ -e $marker ] && read -r renewed < $marker && [ "$renewed" = "$machine_id" ] && exit

  read -r old_name < /proc/sys/kernel/hostname
  echo "$new_name" > /proc/sys/kernel/hostname
  echo "$new_name" > /etc/hostname
  if [ -e /etc/hosts ]; then
    sed -i -E -e ':again' -e "s/^(127\.0\.1\.1.*[[:space:]])$old_name([[:space:]]|\$)/\1@\2/" -e 't again' \
      -e "/^127\.0\.1\.1/s/@/$new_name/g" /etc/hosts
  fi

  echo "$machine_id" > /etc/machine-id
  [ -f /var/lib/dbus/machine-id ] && echo "$machine_id" > /var/lib/dbus/machine-id

  # RSA keys take long to make, so the clone gets one only if it has no other.
  types=
  for type in ed25519 ecdsa rsa; do
    [ -e /etc/ssh/ssh_host_${type}_key ] && { [ $type != rsa ] || [ -z "$types" ]; } && types="$types $type"
  done
  for type in $types; do
    rm -f /etc/ssh/renewed_key /etc/ssh/renewed_key.pub
    ssh-keygen -q -N '' -t $type -f /etc/ssh/renewed_key
    mv /etc/ssh/renewed_key.pub /etc/ssh/ssh_host_${type}_key.pub
    mv /etc/ssh/renewed_key /etc/ssh/ssh_host_${type}_key
  done
  case $types in *ed25519* | *ecdsa*) rm -f /etc/ssh/ssh_host_rsa_key /etc/ssh/ssh_host_rsa_key.pub ;; esac
  for key in /etc/dropbear/dropbear_*_host_key; do
    [ -e "$key" ] || continue
    rm "$key"
    # A Dropbear that comes without this program makes its keys by itself.
    type=${key#*/dropbear_}
    command -v dropbearkey > /dev/null && dropbearkey -t "${type%_host_key}" -f "$key"
  done

  for file in /root/.ssh/authorized_keys /home/*/.ssh/authorized_keys; do
    # An account whose keys all have options, as root's do under cloud-init, is not one to log in to.
    [ -n "$new_keys" ] && grep -qE '^(ssh|ecdsa|sk)-' "$file" 2> /dev/null && printf '\n%s\n' "$new_keys" >> "$file"
  done

  # Servers that are running have the old identity in their memory.
  if [ -d /run/systemd/system ]; then
    systemctl try-restart --no-block systemd-journald.service
    for unit in ssh sshd dropbear; do
      systemctl --quiet is-active $unit.service && systemctl restart $unit.service && break
    done
  else
    [ -e /run/sshd.pid ] && kill -HUP "$(cat /run/sshd.pid)"
    killall -q dropbear || :
  fi

  mkdir -p /var/lib
  echo "$machine_id" > $marker
)
