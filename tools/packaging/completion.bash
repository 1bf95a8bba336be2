# shellcheck shell=bash
# The options come from the program's own help.
_bpftrace_py() {
	local word=${COMP_WORDS[COMP_CWORD]} choices='' first=${COMP_WORDS[1]}
	COMPREPLY=()
	[[ " ${COMP_WORDS[*]:0:COMP_CWORD} " != *" -- "* ]] || return 0
	case ${COMP_WORDS[COMP_CWORD - 1]} in
	--probes) choices="auto passive native bridge sample" ;;
	--by) choices="function module thread process line" ;;
	--sort) choices="self total calls cpu self-cpu p50 p99 max samples gil" ;;
	ctl) choices="status start stop dump reload" ;;
	"${COMP_WORDS[0]}") choices="list doctor dump top report convert merge view export metrics ctl daemon" ;;
	esac
	[[ $first =~ ^(dump|report|convert|merge|view|export|metrics|ctl|daemon)$ ]] || first=--help
	[[ $word != -* ]] || choices=$("${COMP_WORDS[0]}" "$first" --help | grep -o -- '--[a-z][a-z-]*' | sort -u)
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _bpftrace_py bpftrace-py
