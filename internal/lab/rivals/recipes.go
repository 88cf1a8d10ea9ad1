//go:build recipes

package main

// These keep the projects that the manual's recipes use in go.mod, so that a test
// can compile the recipes.
import (
	_ "github.com/gin-gonic/gin"
	_ "github.com/go-chi/chi/v5"
	_ "github.com/labstack/echo/v4"
	_ "github.com/redis/go-redis/v9"
	_ "sigs.k8s.io/controller-runtime/pkg/manager"

	_ "github.com/health/health/kvstore"
)
