package main

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/health/health/inference"
)

// A runtime is a model server with the usual mistake: it is ready as soon as it
// listens, and knows a model's routes only once the model is loaded.
type runtime struct{ *http.ServeMux }

func newRuntime() runtime {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v2/health/ready", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /v2", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"name":"example","version":"1","extensions":[]}`)
	})
	return runtime{mux}
}

type tensor struct {
	Name     string   `json:"name"`
	Datatype string   `json:"datatype"`
	Shape    []int    `json:"shape"`
	Data     []string `json:"data"`
}

// numbers is a tensor's data, which the protocol lets be flat or nested.
type numbers []float64

func (n *numbers) UnmarshalJSON(text []byte) error {
	flat := strings.NewReplacer("[", "", "]", "").Replace(string(text))
	return json.Unmarshal([]byte("["+flat+"]"), (*[]float64)(n))
}

type response struct {
	Model   string   `json:"model_name,omitempty"`
	Outputs []tensor `json:"outputs,omitempty"`
	Error   string   `json:"error,omitempty"`
}

func (rt runtime) load(m inference.Model) {
	infer := func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		var in struct{ Inputs []struct{ Data numbers } }
		err := json.NewDecoder(http.MaxBytesReader(w, req.Body, 1<<20)).Decode(&in)
		if err != nil || len(in.Inputs) != 1 || len(in.Inputs[0].Data)%4 != 0 {
			w.WriteHeader(http.StatusBadRequest)
			_ = json.NewEncoder(w).Encode(response{Error: "want JSON of up to 1 MiB with one input: four numbers for each flower"})
			return
		}
		species := []string{}
		for flower := range slices.Chunk(in.Inputs[0].Data, 4) {
			species = append(species, classify(flower[2], flower[3]))
		}
		_ = json.NewEncoder(w).Encode(response{Model: m.Name, Outputs: []tensor{{"species", "BYTES", []int{len(species)}, species}}})
	}
	rt.HandleFunc("POST /v2/models/"+m.Name+"/infer", infer)
	rt.HandleFunc("POST /v2/models/"+m.Name+"/versions/"+m.Version+"/infer", infer)
}

// classify is a decision tree on a petal's size in centimetres.
func classify(length, width float64) string {
	switch {
	case length < 2.5:
		return "setosa"
	case width < 1.75:
		return "versicolor"
	default:
		return "virginica"
	}
}
