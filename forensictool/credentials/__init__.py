"""Content Credentials (C2PA): reading a file's manifests, validating them, and the trust lists.

It is not named `provenance`, because a subpackage would shadow the API function of that name.
"""
