apiVersion: v2
name: shop
description: A small application of the usual shape. It knows nothing of Dormouse.
version: 0.1.0
