# shellcheck shell=bash
# Completes commands, flags and flags' choices, all of which it reads from the program's --help.

_sluice() {
  local word=$2 before=$3 command=("${1/#\~/$HOME}") words=""
  if [[ ${1##*/} == sluice ]] && ((COMP_CWORD > 1)); then command+=("${COMP_WORDS[1]}"); fi
  # Bash makes a word of the sign in --flag=value.
  if [[ $before == = ]]; then before=${COMP_WORDS[COMP_CWORD - 2]}; fi
  if [[ $word == = ]]; then word=""; fi

  local help choices=$'\n'" +$before +TEXT:\{([^}]*)\}"
  help=$("${command[@]}" --help 2>/dev/null)
  if [[ ${1##*/} == sluice ]] && ((COMP_CWORD == 1)); then
    words="$(sed -n 's/^  \([a-z]\+\) .*/\1/p' <<<"$help") --help --version"
  elif [[ $before =~ ^--[a-z-]+$ && $help =~ $choices ]]; then
    words=${BASH_REMATCH[1]//,/ }
  elif [[ $word == -* ]]; then
    words=$(sed -n 's/^ \{1,10\}\(-[a-zA-Z], *\)\?\(--[a-z0-9-]\+\).*/\2/p' <<<"$help")
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _sluice sluice sluice-router sluice-worker
