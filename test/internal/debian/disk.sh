#!/bin/sh
# Turns the Debian system in $1 into the raw disk $2, laid out as Debian's cloud images are: a GPT with a BIOS boot partition, an
# EFI system partition and, last so that it can grow, the root. It uses that system's own tools, and needs no loop device.
set -eu
root=$1
disk=$2
inside() { chroot "$root" "$@"; }

cat > "$root/etc/fstab" <<END
LABEL=root / ext4 rw,discard,errors=remount-ro,x-systemd.growfs 0 1
END
mkdir -p "$root/boot/grub"
cat > "$root/boot/grub/grub.cfg" <<END
insmod all_video
loadfont /usr/share/grub/unicode.pf2
serial --speed=115200
terminal_output gfxterm serial
linux /vmlinuz root=LABEL=root ro console=tty0 console=ttyS0,115200 quiet
initrd /initrd.img
boot
END
inside systemctl enable systemd-networkd
# Cloud images have no guest agent. This one has it switched off, so that a test can do with and without.
inside systemctl mask qemu-guest-agent
rm -f "$root"/etc/ssh/ssh_host_* "$root/etc/hostname" "$root/var/lib/dbus/machine-id"
: > "$root/etc/machine-id"
ln -sf /run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
cp -r "$root/usr/lib/grub/i386-pc" "$root/usr/lib/grub/x86_64-efi" "$root/boot/grub/"

# The pieces are made in a folder that is moved out of the system before that is copied.
mkdir "$root/pieces"
for platform in i386-pc:biosdisk x86_64-efi:efi_gop; do
  inside grub-mkimage -O "${platform%:*}" -p '(hd0,gpt3)/boot/grub' -o "/pieces/${platform%:*}" part_gpt ext2 "${platform#*:}"
done
inside mkfs.vfat -C /pieces/efi 16384
inside mmd -i /pieces/efi ::EFI ::EFI/BOOT
inside mcopy -i /pieces/efi /pieces/x86_64-efi ::EFI/BOOT/BOOTX64.EFI
truncate -s 1280M "$root/pieces/disk"
inside sfdisk --quiet /pieces/disk <<END
label: gpt
start=1MiB, size=1MiB, type=21686148-6449-6E6F-744E-656564454649
start=2MiB, size=16MiB, type=uefi
start=18MiB, size=1260MiB, type=linux
END
pieces=$root.pieces
mv "$root/pieces" "$pieces"

put() { dd of="$pieces/disk" conv=notrunc status=none oflag=seek_bytes seek="$1"; }
head -c 440 "$root/usr/lib/grub/i386-pc/boot.img" | put 0
put 1M < "$pieces/i386-pc"
# GRUB's first two stages each hold the sector of the next: 2048, and 2049.
printf '\000\010' | put 92
printf '\001\010' | put $((1048576 + 500))
put 2M < "$pieces/efi"
mke2fs -q -t ext4 -L root -d "$root" -E offset=$((18 * 1048576)),nodiscard "$pieces/disk" 1260M
mv "$pieces/disk" "$disk"
