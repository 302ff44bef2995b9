package kube

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// WhoAmI returns the name by which the API server knows the caller.
func WhoAmI(ctx context.Context, api client.Client) (string, error) {
	user, err := User(ctx, api)
	return user.Username, err
}

// User returns all that the API server knows of the caller.
func User(ctx context.Context, api client.Client) (authenticationv1.UserInfo, error) {
	var review authenticationv1.SelfSubjectReview
	if err := api.Create(ctx, &review); err != nil {
		return authenticationv1.UserInfo{}, fmt.Errorf("asking the cluster who you are: %w", err)
	}
	return review.Status.UserInfo, nil
}
