# shellcheck shell=bash
# Succeeds if ADDRESS accepts connections on PORT, unless openssl shows that its certificate is not from CA_PEM.
# shellcheck disable=SC2016 # expanded by the inner shell
timeout 3 bash -c ': <>"/dev/tcp/$0"' "$ADDRESS/$PORT"
[[ $CA_PEM ]] && type -P openssl >/dev/null || exit 0
output=$(timeout 5 openssl s_client -connect "$ADDRESS:$PORT" -CAfile <(echo "$CA_PEM") -partial_chain 2>&1 </dev/null) || true
[[ $output == *'BEGIN CERTIFICATE'* && $output != *'verify error'* ]]
