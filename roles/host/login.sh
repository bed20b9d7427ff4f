# shellcheck shell=bash
# Runs as the login user and starts the root shell (shell.sh), through sudo unless the user is root.
# sudo may record its standard streams, so file contents and command output must not pass through them. The root shell
# opens this process's descriptors instead, which only this user and root can do:
#   0 and 1  the SSH channel
#   3        the pipe that is sudo's standard input, for the transcript of the commands
exec 4>&2
# A socket cannot be reopened, and programs would wrap, colour and page their output on a terminal.
[[ -p /dev/stdin && -p /dev/stdout ]] || exec < <(exec cat 4>&- 2>/dev/null) > >(exec cat 4>&- 2>/dev/null)

# Reads two NUL-terminated messages: the sudo password, which may be empty, and shell.sh.
forward_startup_input() {
  local message
  IFS= read -r -d '' message && printf %s "$message" && IFS= read -r -d '' message && printf '%s\0' "$message"
}
exec 3< <(forward_startup_input 2>/dev/null 4>&-)

sudo=(sudo -S -p "$PASSWORD_PROMPT")
((EUID)) || sudo=()
# shellcheck disable=SC2016 # expanded by the root shell
start='exec 4</proc/$3/fd/0 5>/proc/$3/fd/3 6>/proc/$3/fd/1 && echo "$4" >&6 && read -r -t "$5" -d "" loop && eval "$loop"'
"${sudo[@]}" bash --norc -c "$start" kbs "$SSH_CONNECTION" "$PPID" $$ "$READY" "$TIMEOUT" <&3 >/dev/null 2>&4 3<&- 4>&-
# Prevents bash from replacing this process with the command above.
exit
