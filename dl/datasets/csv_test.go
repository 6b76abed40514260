package datasets

import (
	"bytes"
	"fmt"
	"path/filepath"
	"runtime"
	"testing"

	"gradbook/dl"
)

func csvFile(t testing.TB, text string) string {
	return write(t, filepath.Join(t.TempDir(), "table.csv"), []byte(text))
}

const birds = "Mass,Island,Species,Wing\n3,north,tern,0.5\n5,south,gull,1.5\n10,north,skua,2.5\n"

func TestCSV(t *testing.T) {
	path := csvFile(t, birds)
	d := must(CSV(path, "species"))
	inputs, targets := all(t, d)
	equal(t, "inputs", inputs, []float32{3, 1, 0, 0.5, 5, 0, 1, 1.5, 10, 1, 0, 2.5})
	equal(t, "labels", targets, []float32{2, 0, 1})
	equal(t, "names", append(d.Classes(), d.Source(2)), []string{"gull", "skua", "tern", path + ", row 4"})

	d = must(CSV(path, "wing", Ignore("species", "island")))
	inputs, targets = all(t, d)
	equal(t, "regression", append(inputs, targets...), []float32{3, 5, 10, 0.5, 1.5, 2.5})
	equal(t, "its target", d.Spec().Targets[0].Shape, dl.Shape{1})

	inputs, targets = all(t, must(CSV(csvFile(t, "a;b\n1.234;2\n"), "", Decimal(','))))
	equal(t, "no labels", append(inputs, targets...), []float32{1234, 2})
}

func TestCSVFaultsNameTheFile(t *testing.T) {
	path := csvFile(t, birds+",south,gull,1\n")
	_, err := CSV(path, "species")
	wantError(t, err, path+`: row 5, column "Mass"`, "FillMissing")
	skipped := must(CSV(path, "species", SkipBad())).Skipped()
	wantError(t, fmt.Errorf("%v", skipped), path+": row 5")
	_, err = CSV(path+"x", "species")
	wantError(t, err, path+"x")
	_, err = CSV(path, "", For(dl.Sequential(dl.Shape{4}, dl.Dense(3))))
	wantError(t, err, "knows no columns")
}

func TestWholeNumbersAsAQuantity(t *testing.T) {
	path := csvFile(t, "acidity,quality\n0.1,5\n0.2,5\n0.3,7\n0.4,7\n")
	net, training := dl.Sequential(dl.Shape{1}, dl.Dense(1)), dl.Training{Loss: dl.MSE(), Quiet: true}
	_, err := net.Fit(t.Context(), must(CSV(path, "quality")), training)
	wantError(t, err, "datasets.Numeric")
	must(net.Fit(t.Context(), must(CSV(path, "quality", Numeric("quality"))), training))
	_, targets := all(t, must(CSV(path, "quality", For(net))))
	equal(t, "for the trained model", targets, []float32{5, 5, 7, 7})
}

func TestManyNumberedClasses(t *testing.T) {
	text := "size,letter\n"
	for i := range 52 {
		text += fmt.Sprintf("%d.5,%d\n", i, 1+i%26)
	}
	path, net := csvFile(t, text), dl.Sequential(dl.Shape{1}, dl.Dense(26))
	_, err := net.Fit(t.Context(), must(CSV(path, "letter")), dl.Training{Batch: 52, Quiet: true})
	wantError(t, err, "label 26 is out of range", "datasets.Categorical")
	must(net.Fit(t.Context(), must(CSV(path, "letter", Categorical("letter"))), dl.Training{Quiet: true}))
}

func TestATableOfOneColumn(t *testing.T) {
	series := must(CSV(csvFile(t, "Sales in May\nprice\n2.5\n3.5\n4.5\n"), "price"))
	inputs, targets := all(t, Windows(series, 2))
	equal(t, "a window", append(inputs, targets...), []float32{2.5, 3.5, 4.5})
	_, _, err := Tensors(t.Context(), series)
	wantError(t, err, `no column but its label "price"`, "Windows")

	counts := csvFile(t, "visits\n3\n5\n3\n5\n")
	wantError(t, panicOf(func() { Windows(must(CSV(counts, "visits")), 3) }), `datasets.Numeric("visits")`)
	inputs, targets = all(t, Windows(must(CSV(counts, "visits", Numeric("visits"))), 3))
	equal(t, "a window of whole numbers", append(inputs, targets...), []float32{3, 5, 3, 5})
}

func TestAModelKeepsItsColumns(t *testing.T) {
	trained := dl.Sequential(dl.Shape{4}, dl.Standardize(), dl.Dense(3))
	must(trained.Fit(t.Context(), must(CSV(csvFile(t, birds), "species")), dl.Training{Quiet: true}))
	saved := filepath.Join(t.TempDir(), "birds.gradbook")
	must(0, trained.Save(saved))
	net, want := must(dl.Load(saved)), []float32{7, 0, 1, 2.25}

	inputs, targets := all(t, must(CSV(csvFile(t, "New birds\nid; WING ;island;mass;species\nx1;2,25;South;7;\n"), "", For(net))))
	equal(t, "unlabelled", append(inputs, targets...), want)
	inputs, targets = all(t, must(CSV(csvFile(t, "species,wing,island,mass\ntern,2.25,south,7\n"), "species", For(net))))
	equal(t, "labelled", append(inputs, targets...), append(want[:4:4], 2))
	row := map[string]any{"mass": 7, "Island": "south", "wing": "2,25", "note": true}
	equal(t, "row", must(Row(net, row)).Float32s(), want)

	row["mass"], row["Island"] = nil, "west"
	_, err := Row(net, row)
	wantError(t, err, `column "Mass": the value is missing`)
	equal(t, "filled row", must(Row(net, row, FillMissing())).Float32s(), []float32{6, 0, 0, 2.25})
	delete(row, "wing")
	_, err = Row(net, row, FillMissing())
	wantError(t, err, `column "Wing": the row lacks it`)

	for text, want := range map[string]string{
		"species,wing,island,mass\ntern,1,west,7\n":   `row 2, column "island": "west" is not one of the categories "north", "south"`,
		"species,wing,island,mass\ncrow,1,north,7\n":  `"crow" is not one of the classes`,
		"species,wing,island,mass\ntern,x,north,7\n":  `"x" is not a number`,
		"species,island,mass,beak\ntern,north,7,12\n": `no column is named "Wing"`,
	} {
		_, err := CSV(csvFile(t, text), "species", For(net))
		wantError(t, err, want)
	}
}

func longTable(t testing.TB, rows int) string {
	text := bytes.NewBufferString("a,b,c,city,label\n")
	for i := range rows {
		fmt.Fprintf(text, "%d,%d.25,-0.%d,town %d,class %d\n", i%1000, i%97, i%8999+1000, i%20, i%3)
	}
	return csvFile(t, text.String())
}

func TestCSVMemoryIsLinear(t *testing.T) {
	perRow := func(rows int) float64 {
		path := longTable(t, rows)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		d := must(CSV(path, "label"))
		runtime.ReadMemStats(&after)
		if d.Len() != rows || d.blocks[0].Bytes() != int64(rows)*5*4 {
			t.Errorf("%d rows in %d bytes", d.Len(), d.blocks[0].Bytes())
		}
		return float64(after.TotalAlloc-before.TotalAlloc) / float64(rows)
	}
	few, many := perRow(100_000), perRow(1_000_000)
	t.Logf("allocated for each row: %.0f bytes of 100,000 rows, %.0f of a million", few, many)
	if many > 1.1*few || many > 120 {
		t.Error("that is too much")
	}
}

func BenchmarkCSV(b *testing.B) {
	for _, rows := range []int{10_000, 100_000, 1_000_000} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			path := longTable(b, rows)
			for b.Loop() {
				must(CSV(path, "label"))
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows), "ns/row")
		})
	}
}
