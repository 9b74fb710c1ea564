package report

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"html/template"
	"io"
	"math"
	"path/filepath"
	"strconv"
	"strings"
)

//go:embed page.html
var pageTemplate string

// Format writes a report in one format.
type Format func(*Report, io.Writer) error

// FormatOf chooses the format by the file's ending. It returns nil if no file is named.
func FormatOf(path string) (Format, error) {
	switch ending := strings.ToLower(filepath.Ext(path)); {
	case path == "":
		return nil, nil
	case ending == ".html", ending == ".htm":
		return (*Report).writePage, nil
	case ending == ".json":
		return (*Report).writeJSON, nil
	}
	return nil, fmt.Errorf("%s: a report is a page or JSON; end its name in .html or .json", path)
}

func (r *Report) writeJSON(out io.Writer) error {
	const version = 1
	// An empty list is easier on a reader than null.
	r.Left, r.Notes, r.Warnings = append([]LeftFunction{}, r.Left...), append([]string{}, r.Notes...), append([]string{}, r.Warnings...)
	r.Inlined = append([]InlinedFunction{}, r.Inlined...)
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", " ")
	return encoder.Encode(struct {
		Version int `json:"version"`
		*Report
	}{version, r})
}

func (r *Report) writePage(out io.Writer) error {
	page, err := template.New("report").Funcs(template.FuncMap{"percent": percent, "number": number, "drawn": r.draw}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	var text strings.Builder
	if err := page.Execute(&text, r); err != nil {
		return err
	}
	// The names of files and symbols may hold any bytes.
	_, err = io.WriteString(out, strings.ToValidUTF8(text.String(), "\ufffd"))
	return err
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

// number groups the digits in threes.
func number(n any) string {
	digits := fmt.Sprint(n)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// drawnMap is one side of a heat map, as the page shows it.
type drawnMap struct {
	Title string
	Used  int
	Cells []drawnCell
}

type drawnCell struct {
	// Level is 0 for a cold cell, and otherwise from 1 to heatLevels.
	Level int
	Tip   string
}

const heatLevels = 6

// draw gives each cell its color, on one scale for both sides: the hottest cell has the top level, and each factor of ten less is one level down.
func (r *Report) draw(m HeatMap) []drawnMap {
	hottest := uint64(1)
	for _, cells := range [][]HeatCell{m.Before, m.After} {
		for _, cell := range cells {
			hottest = max(hottest, cell.Heat)
		}
	}
	sides := []drawnMap{{Title: "Before"}, {Title: "After"}}
	for i, cells := range [][]HeatCell{m.Before, m.After} {
		for _, cell := range cells {
			drawn := drawnCell{Tip: "0x" + strconv.FormatUint(r.Base+uint64(cell.Addr), 16) + ": " + number(cell.Heat)}
			if cell.Heat > 0 {
				drawn.Level = max(1, heatLevels-int(math.Log10(float64(hottest)/float64(cell.Heat))))
				sides[i].Used++
			}
			sides[i].Cells = append(sides[i].Cells, drawn)
		}
	}
	return sides
}
