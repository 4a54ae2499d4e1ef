#!/usr/bin/env bash
# Every link in the manual, and every page that the sources name, leads somewhere.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

prose() { awk '/^ *```/ { code = !code; next } !code' "$1"; }
links() { prose "$1" | { grep -oE '\]\([^) ]+\)' || true; } | sed -E 's/^..//; s/.$//; /^[a-z]+:/d'; }
anchors() { prose "$1" | sed -nE '/^#+ /{ s/^#+ //; s/[^[:alnum:]_ -]//g; s/ /-/g; s/.*/\L&/p }'; }

# broken_links PAGE...: prints each link whose file or heading is missing.
broken_links() {
  local page link file
  for page; do
    while read -r link; do
      file=${page%/*}/${link%%#*}
      [[ $link != '#'* ]] || file=$page
      if [[ ! -e $file ]] || { [[ $link == *'#'* ]] && ! grep -qxF -- "${link#*#}" <(anchors "$file"); }; then
        echo "$page: $link"
      fi
    done < <(links "$page")
  done
}

case_a_broken_link_is_found() {
  cat >page.md <<'END'
# The `bml` page's title
[good](#the-bml-pages-title) [good](page.md) [outside](https://example.org/#top)
[no file](gone.md) [no heading](page.md#comment)
```sh
# comment
```
END
  broken_links ./page.md >broken
  diff broken - <<<$'./page.md: gone.md\n./page.md: page.md#comment'
}

case_the_manual_has_no_broken_link() {
  broken_links "$REPO"/*.md "$REPO"/docs/*.md "$REPO"/docs/*/*.md >broken
  [[ ! -s broken ]] || fail "these links lead nowhere:"$'\n'"$(<broken)"
}

case_the_readme_lists_every_page() {
  local page
  for page in "$REPO"/docs/*.md "$REPO"/docs/*/*.md; do
    expect_text "$REPO/README.md" "\(${page#"$REPO"/}\)"
  done
}

case_pages_that_the_sources_name_exist() {
  local page
  grep -rIhoE 'docs/[a-z/-]+\.md' "$REPO"/{Makefile,bml*,btl-*,mca-params,scripts,tests} --exclude-dir=target >named
  while read -r page; do
    [[ -e $REPO/$page ]] || fail "the sources name $page, which does not exist"
  done <named
}

run_cases "$@"
