# shellcheck shell=bash
# Sends the DNS question QUERY (base64) to POD_SERVER or else SERVER, and succeeds if the reply holds ANSWER (hex).
exec 3<>"/dev/udp/${POD_SERVER:-$SERVER}/53" || exit
base64 -d <<<"$QUERY" >&3 || exit
reply=$(timeout 0.5 dd bs=512 count=1 status=none <&3 | od -An -v -tx1)
[[ ${reply//[[:space:]]/} == *"$ANSWER"* ]]
