# Turns a tool's --help into its man page: TOOL --help | awk -v tool= -v summary= -v version= -f man.awk
#
# A line that ends in ":" or "?" and has indented lines below it is a heading. An indented line is
# an option or a name with its meaning, or more of the one above if it is indented further, or
# else a command.

function escaped(text, out, i, letter) {
    for (i = 1; i <= length(text); i++) {
        letter = substr(text, i, 1)
        out = out (letter == "\\" ? "\\e" : letter == "-" ? "\\-" : letter == "'" ? "\\(aq" : letter)
    }
    return out ~ /^\./ ? "\\&" out : out
}

function enter(wanted) {
    if (mode == "commands" && wanted != mode)
        print ".fi\n.RE"
    if (wanted != mode && (wanted == "text" || wanted == "commands"))
        print ".PP" (wanted == "commands" ? "\n.RS\n.nf" : "")
    mode = wanted
}

function section(name) {
    enter("")
    print ".SH " name
    current = name
}

# The term ends at a gap, or where the words in lower case begin.
function print_item(line, words, count, term, i) {
    if (match(line, /  +/) && substr(line, 1, RSTART) !~ / [a-z]+ /) {
        term = substr(line, 1, RSTART - 1)
    } else {
        count = split(line, words, " ")
        term = words[1]
        for (i = 2; i <= count && (words[i] !~ /[a-z]/ || words[i] ~ /^-|[|]/); i++)
            term = term " " words[i]
    }
    line = substr(line, length(term) + 1)
    sub(/^ +/, "", line)
    enter("item")
    print ".TP\n\\fB" escaped(term) "\\fR" (line == "" ? "" : "\n" escaped(line))
}

function print_indented(line, is_deep) {
    is_deep = line ~ /^    /
    sub(/^ +/, "", line)
    if (is_deep && mode == "item") {
        print escaped(line)
    } else if (current == "EXAMPLES" || index(line, tool) == 1 || line ~ /^mpirun /) {
        enter("commands")
        print escaped(line)
    } else {
        print_item(line)
    }
}

{ lines[NR] = $0 }

END {
    if (NR == 0) {
        print "man.awk: " tool " --help printed nothing" >"/dev/stderr"
        exit 1
    }
    print ".TH " escaped(toupper(tool)) " 1 \"\" \"Weft " version "\" \"Weft Manual\"\n.nh\n.ad l"
    print ".SH NAME\n" escaped(tool) " \\- " escaped(summary)
    first = sub(/^Usage: /, "", lines[1]) ? 2 : 1
    print ".SH SYNOPSIS\n\\fB" escaped(tool) "\\fR" \
        escaped(first == 2 ? substr(lines[1], length(tool) + 1) : " [OPTION]...")
    section("DESCRIPTION")
    for (n = first; n <= NR; n++) {
        if (lines[n] == "") {
            enter("")
        } else if (lines[n] ~ /^ /) {
            print_indented(lines[n])
        } else if (lines[n] == "Examples:") {
            section("EXAMPLES")
        } else if (lines[n] ~ /[:?]$/ && lines[n + 1] ~ /^ /) {
            enter("")
            sub(/:$/, "", lines[n])
            print ".SS " escaped(lines[n])
        } else {
            if (lines[n] ~ /^The exit status /)
                section("EXIT STATUS")
            enter("text")
            print escaped(lines[n])
        }
    }
    section("ENVIRONMENT")
    print "Weft takes its settings from \\fBUCX_*\\fR variables. \\fBucx_info \\-f\\fR describes them all."
    section("SEE ALSO")
    count = split(tools, others, " ")
    for (n = 1; n <= count; n++)
        if (others[n] != tool)
            related = related (related == "" ? "" : ", ") "\\fB" escaped(others[n]) "\\fR(1)"
    print related
}
