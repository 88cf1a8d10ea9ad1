package envvalue

import (
	"errors"
	"path/filepath"
	"regexp"
	"strings"
)

// Words reads a list whose items hold no spaces, such as addresses.
func Words(s string) []string { return list(s, regexp.MustCompile(`[,;\s]`)) }

// Paths reads a list of paths. As in PATH, a colon separates them too, except on Windows.
// A space does so only before a slash.
func Paths(s string) []string {
	s = regexp.MustCompile(`[ \t]+(["']?/)`).ReplaceAllString(s, ",$1")
	return list(s, regexp.MustCompile(`[,;\n`+string(filepath.ListSeparator)+`]`))
}

func isBlankOrQuote(r rune) bool { return isBlank(r) || strings.ContainsRune(`"'“”‘’`, r) }

// list splits s at each separator. It also takes the forms of JSON and YAML, and leaves out comments.
func list(s string, separator *regexp.Regexp) (items []string) {
	s = Trim(regexp.MustCompile(`(?m)(^|\s)#.*$`).ReplaceAllString(s, ""))
	if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		s = s[1 : len(s)-1]
	}
	for _, item := range separator.Split(s, -1) {
		item = strings.TrimFunc(item, isBlankOrQuote)
		item = strings.TrimPrefix(item, "- ")
		if item != "" && item != "-" {
			items = append(items, item)
		}
	}
	return items
}

// unusableMark begins no real value, since neither the environment nor a text file holds a NUL.
const unusableMark = "\x00unusable: "

// Unusable returns the value of a variable whose file cannot be read. Only the registry
// knows whether that variable is one of its own, and so whether that matters.
func Unusable(why string) string { return unusableMark + why }

// WhyUnusable returns the cause that was given to [Unusable], or nil for any other value.
func WhyUnusable(value string) error {
	if why, is := strings.CutPrefix(value, unusableMark); is {
		return errors.New(why)
	}
	return nil
}
