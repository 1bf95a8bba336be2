#!/bin/bash
# Runs in the guest of test_systemd.py, which judges what this leaves in /out.
set -eux
mkdir /out
cd /out
exec >log 2>&1
trap 'journalctl -u bpftrace-py -u bpftrace-py-upload -u bpftrace-py-export@test >journal; sync; systemctl poweroff --force' EXIT

get() { curl --silent --fail --retry 20 --retry-connrefused "http://127.0.0.1:8000/$1"; }
until_true() { timeout 200 bash -c "until $1; do sleep 0.5; done"; }
tracing() { until_true "bpftrace-py ctl status | grep -E '^slow .* recording +2 '"; }
traces() { until_true "[ \$(ls /var/spool/bpftrace-py/*.pftrace | wc -l) -ge $1 ]"; }

mkdir /srv/web
cat >/srv/web/shop.py <<'EOF'
import time
def query(seconds): time.sleep(seconds)
def handle(environ, start_response):
    query(2 if environ["PATH_INFO"] == "/slow" else 0)
    start_response("200 OK", [])
    return [b"ok"]
EOF
# With a seccomp filter, as a hardened service has.
cat >/etc/systemd/system/web.service <<'EOF'
[Service]
Type=notify
User=www-data
WorkingDirectory=/srv/web
ExecStart=/usr/bin/gunicorn --bind 127.0.0.1:8000 --timeout 200 shop:handle
PrivateTmp=yes
SystemCallFilter=@system-service
EOF
systemctl start web
get fast

dpkg -i /bpftrace-py.deb
systemctl is-active bpftrace-py bpftrace-py-upload.timer
systemd-analyze verify bpftrace-py.service bpftrace-py-upload.service bpftrace-py-upload.timer --man=no >faults 2>&1
systemd-analyze security bpftrace-py.service >rating
cat >/etc/bpftrace-py/conf.d/web.ini <<'EOF'
[rule slow]
unit = web
probes = auto
filter = module==shop, func!=<module>
trigger = func==handle && duration>1500ms
last = 1ms
EOF
systemctl reload bpftrace-py
tracing
get fast
get slow
traces 2

systemctl show web --value -p MainPID >pids
systemctl restart web
get fast
systemctl show web --value -p MainPID >>pids
sleep 3
tracing
get slow
traces 4

if setpriv --reuid=nobody --regid=nogroup --clear-groups bpftrace-py ctl stop 2>refusal; then exit 1; fi
setpriv --reuid=nobody --regid=nogroup --groups=bpftrace-py bpftrace-py ctl status
echo 'nonsense' >/etc/bpftrace-py/conf.d/bad.ini
if systemctl reload bpftrace-py; then exit 1; fi
rm /etc/bpftrace-py/conf.d/bad.ini

systemctl kill --signal=KILL bpftrace-py
until_true "[ \$(systemctl show bpftrace-py --value -p NRestarts) = 1 ]"
tracing
get slow
traces 6
systemctl show bpftrace-py -p WatchdogTimestampMonotonic -p ExecMainStartTimestampMonotonic -p MemoryCurrent >unit
cp -a /var/spool/bpftrace-py spool
cp /run/bpftrace-py/bpftrace-py.prom .
stat -c '%a %U %G' /var/spool/bpftrace-py /var/spool/bpftrace-py/*.pftrace >modes

install -d -o bpftrace-py-upload /srv/store
mkdir /etc/systemd/system/bpftrace-py-upload.service.d
printf '[Service]\nReadWritePaths=/srv/store\n' >/etc/systemd/system/bpftrace-py-upload.service.d/store.conf
systemctl daemon-reload
# Last, since the timer may fire as soon as this is there.
echo REMOTE=/srv/store >/etc/bpftrace-py/upload.env
systemctl start bpftrace-py-upload
find /srv/store -name '*.pftrace' -printf '%f\n' >uploaded
ls /var/spool/bpftrace-py/.sent >sent

# These traces have no requests, so the sender marks them without a word to the receiver.
echo OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:8000 >/etc/bpftrace-py/export-test.env
systemctl start bpftrace-py-export@test
until_true "[ \$(ls /var/spool/bpftrace-py/.sent/otlp-127.0.0.1-8000 | wc -l) = 6 ]"

for target in unit=web all; do
	name=${target%=*}
	bpftrace-py "--$target" --probes auto -f 'module==shop' -o "$name.pftrace" 2>"$name.said" &
	until_true "grep recording $name.said"
	get fast
	get fast
	kill -INT $!
	wait $!
done

dpkg --purge bpftrace-py
get slow
systemctl show web --value -p MainPID >>pids
ls -d /etc/bpftrace-py /var/spool/bpftrace-py /usr/bin/bpftrace-py /etc/systemd/system/*.wants/bpftrace-py* >left || true
if systemctl is-active bpftrace-py bpftrace-py-export@test; then exit 1; fi
touch finished
