package display

import "strings"

// SpreadsheetText returns text as one clean line that a spreadsheet will not run as a formula.
func SpreadsheetText(text string) string {
	text = Line(text)
	if trimmed := strings.TrimSpace(text); trimmed != "" && strings.ContainsRune("=+-@＝＋－＠", []rune(trimmed)[0]) {
		return "'" + text
	}
	return text
}
