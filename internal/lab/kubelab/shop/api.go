// Package shop is an operator that is laid out as kubebuilder does it: a CRD in two versions, a
// conversion and an admission webhook, a controller, and leader election.
package shop

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/conversion"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// V1 is a Shop as it is stored.
type V1 struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Size              any `json:"size"` // any: the schema allows what V2 cannot decode
}

// V2 is a Shop as the controller sees it.
type V2 struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Tills             int64 `json:"tills"`
}

// A List is of V2.
type List struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []V2 `json:"items"`
}

// AddToScheme adds the types under a group. Each test has one, and so a CRD of its own.
func AddToScheme(scheme *runtime.Scheme, group string) {
	v1, v2 := schema.GroupVersion{Group: group, Version: "v1"}, schema.GroupVersion{Group: group, Version: "v2"}
	scheme.AddKnownTypeWithName(v1.WithKind("Shop"), new(V1))
	scheme.AddKnownTypeWithName(v2.WithKind("Shop"), new(V2))
	scheme.AddKnownTypeWithName(v2.WithKind("ShopList"), new(List))
	metav1.AddToGroupVersion(scheme, v1)
	metav1.AddToGroupVersion(scheme, v2)
}

// DeepCopyObject is for runtime.Object.
func (s *V1) DeepCopyObject() runtime.Object { return &V1{s.TypeMeta, *s.DeepCopy(), s.Size} }

// DeepCopyObject is for runtime.Object.
func (s *V2) DeepCopyObject() runtime.Object { return &V2{s.TypeMeta, *s.DeepCopy(), s.Tills} }

// DeepCopyObject is for runtime.Object.
func (l *List) DeepCopyObject() runtime.Object {
	list := &List{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, s := range l.Items {
		list.Items = append(list.Items, V2{s.TypeMeta, *s.DeepCopy(), s.Tills})
	}
	return list
}

// Hub says that all conversions go through V1.
func (*V1) Hub() {}

// ConvertTo is for conversion.Convertible.
func (s *V2) ConvertTo(hub conversion.Hub) error {
	to := hub.(*V1)
	to.ObjectMeta, to.Size = s.ObjectMeta, s.Tills
	return nil
}

// ConvertFrom is for conversion.Convertible.
func (s *V2) ConvertFrom(hub conversion.Hub) error {
	from := hub.(*V1)
	tills, isNumber := from.Size.(int64)
	if !isNumber {
		return errors.New("the size is no number")
	}
	s.ObjectMeta, s.Tills = from.ObjectMeta, tills
	return nil
}

// validator refuses a shop that is called "bad".
type validator struct{}

func (validator) ValidateCreate(_ context.Context, s *V1) (admission.Warnings, error) {
	if s.Name == "bad" {
		return nil, errors.New("that is a bad name")
	}
	return nil, nil
}

func (validator) ValidateUpdate(context.Context, *V1, *V1) (admission.Warnings, error) {
	return nil, nil
}
func (validator) ValidateDelete(context.Context, *V1) (admission.Warnings, error) { return nil, nil }
