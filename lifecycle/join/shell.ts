/** One shell word that stands for exactly this text. */
export function quote(text: string): string {
  return /^[\w./:=,@+-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}

/** `printf` is built into the shell, so the content is in no process's arguments. */
export function writeFile(path: string, content: string): string {
  return `printf %s ${quote(content)} | put ${path}`;
}

export function writeSecret(path: string, content: string): string {
  return `${writeFile(path, content)} 600`;
}

/** Text as an editor on any system may have saved it, made fit for a shell. */
export function unixText(text: string): string {
  return text.replace(/^\uFEFF/, "").replaceAll("\r\n", "\n");
}

/** What every script begins with. */
export const PRELUDE = `set -eu
umask 022
export PATH="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH"
fail() { echo "$*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }
put() { mkdir -p "\${1%/*}"; (umask 077; cat >"$1.new"); chmod "\${2:-644}" "$1.new"; mv -f "$1.new" "$1"; }`;

/** `is_version PROGRAM VERSION`, where a version may lack its patch; and `get_verified FILE`, from `$url` and `$sum`. */
export const DOWNLOADS = String.raw`is_version() {
  case "$("$1" --version 2>/dev/null || "$1" version -o short 2>/dev/null) " in *v"$2"[!0-9]*) ;; *) return 1 ;; esac
}
get() { curl -fsSL --retry 5 --retry-connrefused --connect-timeout 20 -y 60 -Y 1000 "$@"; }
no_release() {
  ! curl -fsSL -m 20 "$2" 2>&1 | grep -qE 'error: 404|\(37\)' || fail "$1 does not exist at the mirror: $2 was not found"
  fail "cannot download $2"
}
get_verified() {
  get -o "$1" "$url" || { rm -f "$1"; fail "cannot download $url"; }
  [ "$(sha256sum <"$1" | cut -c-64)" = "$(echo "$sum" | cut -c-64)" ] ||
    { rm -f "$1"; fail "$url does not match its checksum"; }
}`;

/** `DOWNLOADS`; `locate NAME VERSION`, which sets `$url` and `$sum` from `$mirror`; and `download NAME VERSION FILE`. */
export const RELEASES = `${DOWNLOADS}
locate() {
  case $(uname -m) in x86_64) arch=amd64 ;; aarch64) arch=arm64 ;; *) arch=$(uname -m) ;; esac
  case $2 in
    *.*.*) release=v$2 ;;
    *) release=$(get "$mirror/stable-$2.txt") || no_release "Kubernetes $2" "$mirror/stable-$2.txt" ;;
  esac
  url=$mirror/$release/bin/linux/$arch/$1
  sum=$(get "$url.sha256") || no_release "Kubernetes $2" "$url.sha256"
}
download() {
  locate $1 $2
  get_verified "$3.part"
  chmod 755 "$3.part"
  is_version "$3.part" "$2" || { rm -f "$3.part"; fail "$url does not run here as $1 $2"; }
  mv -f "$3.part" "$3"
}`;
