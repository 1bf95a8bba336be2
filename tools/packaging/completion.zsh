#compdef bpftrace-py
# The options come from the program's own help.
local dashes=${words[(i)--]} first=${(M)words[2]:#(dump|report|convert|merge|view|export|metrics|ctl|daemon)}

if (( dashes < CURRENT )); then
	shift $dashes words
	(( CURRENT -= dashes ))
	_normal
elif [[ $PREFIX == -* ]]; then
	compadd -- ${(fu)"$($words[1] $first --help | grep -o -- '--[a-z][a-z-]*')"}
else
	case $words[CURRENT-1] in
	--probes) compadd auto passive native bridge sample ;;
	--by) compadd function module thread process line ;;
	--sort) compadd self total calls cpu self-cpu p50 p99 max samples gil ;;
	--pid | -p) _pids ;;
	ctl) compadd status start stop dump reload ;;
	$words[1]) compadd list doctor dump top report convert merge view export metrics ctl daemon ;;
	*) _files ;;
	esac
fi
