# quietly COMMAND...: prints its output only if it fails.
quietly() {
  local output status=0
  output=$(mktemp)
  "$@" >"$output" 2>&1 || { status=$? && cat "$output" >&2; }
  rm "$output"
  return $status
}
