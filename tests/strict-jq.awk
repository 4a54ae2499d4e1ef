# Rewrites the jq filter in $FILTER so that each look-up goes through lib.sh's `_at`:
#   .a[0].b  becomes  _at(_at(_at(.; "a"); 0); "b")      {a}  becomes  {a: _at(.; "a")}
# A look-up with a `?` after it, a slice and `[]` stay as they are.

BEGIN {
  NAME = "[A-Za-z_][A-Za-z_0-9]*"
  KEYWORD = "^(and|or|if|then|elif|else|end|as|def|reduce|foreach|try|catch|label)$"
  rest = ENVIRON["FILTER"]
  print code("")
}

# Moves a leading match from `rest` to `token`.
function take(pattern) {
  if (!match(rest, "^(" pattern ")")) return 0
  token = substr(rest, 1, RLENGTH)
  rest = substr(rest, RLENGTH + 1)
  return 1
}

function look_up(term, key) {
  if (term == "") term = "."
  return rest ~ /^[?]/ ? term "[" key "]" : "_at(" term "; " key ")"
}

# The rest of a string, after its opening quote.
function string(    text) {
  text = "\""
  while (rest != "" && !take("\"")) {
    if (take("\\\\[(]")) text = text "\\(" code(")") ")"
    else if (take("\\\\.|[^\"\\\\]+|.")) text = text token
  }
  return text "\""
}

# Up to the bracket `closer`. `term` is what a look-up would apply to, and `done` all before it.
function code(closer,    done, term, inner, colon) {
  while (rest != "" && !(closer != "" && take("[" closer "]"))) {
    if (take("[.]" NAME)) term = look_up(term, "\"" substr(token, 2) "\"")
    else if (take("[.]\"")) term = look_up(term, string())
    else if (take("\"")) term = term string()
    else if (take("[(]")) term = term "(" code(")") ")"
    else if (take("[{]")) term = term "{" code("}") "}"
    else if (take("[[]")) {
      inner = code("]")
      term = term == "" || inner == "" || had_colon ? term "[" inner "]" : look_up(term, inner)
    } else if (take("[$@]?" NAME)) {
      inner = token
      if (inner ~ KEYWORD) {
        done = done term inner
        term = ""
      } else if (closer == "}" && term == "" && done ~ /(^|,)[ \t\n]*$/ && rest ~ /^[ \t\n]*[,}]/ && inner !~ /^[$]/) {
        term = inner ": _at(.; \"" inner "\")"
      } else term = term inner
    } else if (take("[0-9]+([.][0-9]+)?|[.?]")) term = term token
    else if (take("[ \t\n]+|.")) {
      if (token ~ /^[ \t\n]/ && term != "") term = term token
      else {
        colon = colon || token == ":"
        done = done term token
        term = ""
      }
    }
  }
  had_colon = colon
  return done term
}
