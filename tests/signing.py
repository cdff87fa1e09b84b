"""A certificate authority that signs test files with Content Credentials."""

import base64
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import c2pa
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import AuthorityInformationAccessOID, ExtendedKeyUsageOID

MIME_TYPES = {
    ".mp4": "video/mp4",
    ".jpg": "image/jpeg",
    ".wav": "audio/wav",
    ".mkv": "application/octet-stream",
}
STATUS_PREFIX = "http://c2pa.org/conformance/trust-list/"


def build_action(name, source_type=None, **fields):
    uri = f"http://cv.iptc.org/newscodes/digitalsourcetype/{source_type}"
    return {"action": f"c2pa.{name}", **({"digitalSourceType": uri} if source_type else {}), **fields}


GENERATED = build_action(
    "created", "trainedAlgorithmicMedia", softwareAgent={"name": "Dreamer", "version": "3"}
)
CAPTURED = build_action("created", "digitalCapture")


class Authority:
    """A root certificate, whose PEM file is `root_path`."""

    def __init__(self, name, directory):
        self.name, self._key = name, ec.generate_private_key(ec.SECP256R1())
        self._subject = x509.Name.from_rfc4514_string(f"CN={name} Root,O={name}")
        self.root = self._issue_certificate(self._subject, self._key, timedelta(days=1), is_root=True)
        self.root_path = directory / f"{name}.pem"
        self.root_path.write_bytes(self.root.public_bytes(Encoding.PEM))

    def sign_file(
        self,
        source,
        destination,
        *actions,
        ingredients=(),
        as_sidecar=False,
        remote_url=None,
        ocsp_url=None,
        lifetime=timedelta(days=1),
    ):
        """Write `source` to `destination` with a manifest of `actions`, and return `destination`.

        `ingredients` holds (relationship, path) pairs. With `as_sidecar`, the manifest is a separate file.
        """
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name.from_rfc4514_string(f"CN=Signer,O={self.name}")
        certificate = self._issue_certificate(subject, key, lifetime, ocsp_url=ocsp_url)
        signer = c2pa.Signer.from_callback(
            lambda data: key.sign(data, ec.ECDSA(hashes.SHA256())),
            c2pa.C2paSigningAlg.ES256,
            certificate.public_bytes(Encoding.PEM).decode(),
        )
        links = [
            build_action(name, parameters={"ingredientIds": [path.name]})
            for relationship, path in ingredients
            if (name := {"parentOf": "opened", "componentOf": "placed"}.get(relationship))
        ]
        ordered = sorted([*links, *actions], key=lambda action: action["action"] != "c2pa.created")
        manifest = {
            "claim_generator_info": [{"name": "Test Editor", "version": "1.0"}],
            "assertions": [{"label": "c2pa.actions.v2", "data": {"actions": ordered}}],
        }
        context = c2pa.Context.from_dict(
            {
                "core": {"allowed_network_hosts": []},
                "verify": {"remote_manifest_fetch": False, "verify_after_sign": False},
                "builder": {"thumbnail": {"enabled": False}},
            }
        )
        with c2pa.Builder(manifest, context=context) as builder:
            for relationship, path in ingredients:
                with path.open("rb") as file:
                    definition = {"title": path.name, "label": path.name, "relationship": relationship}
                    builder.add_ingredient(definition, MIME_TYPES[path.suffix], file)
            if as_sidecar or remote_url:
                builder.set_no_embed()
            if remote_url:
                builder.set_remote_url(remote_url)
            with source.open("rb") as reader, Path(destination).open("w+b") as writer:
                manifest_data = builder.sign(signer, MIME_TYPES[source.suffix], reader, writer)
        if as_sidecar:
            Path(destination).with_suffix(".c2pa").write_bytes(manifest_data)
        return Path(destination)

    def build_json_list(
        self, name="C2PA Trust List", status="trusted", issued="2026-01-01", due="2999-01-01"
    ):
        """Return a trust list in the JSON format of C2PA's, with this authority as its one service."""
        certificate = base64.b64encode(self.root.public_bytes(Encoding.DER)).decode()
        service = {
            "ServiceDigitalIdentity": {"X509Certificates": [{"val": certificate}]},
            "ServiceStatus": STATUS_PREFIX + status,
        }
        scheme = {
            "SchemeName": [{"lang": "en", "value": name}],
            "ListIssueDateTime": f"{issued}T00:00:00Z",
            "NextUpdate": f"{due}T00:00:00Z",
        }
        entities = [{"TrustedEntityServices": [{"ServiceInformation": service}]}]
        return json.dumps(
            {"LoTE": {"ListAndSchemeInformation": scheme, "TrustedEntitiesList": entities}}
        ).encode()

    def _issue_certificate(self, subject, key, lifetime, is_root=False, ocsp_url=None):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._subject,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            (now - timedelta(days=2)).replace(tzinfo=None),
            (now + lifetime).replace(tzinfo=None),
        )
        usage = x509.KeyUsage(not is_root, False, False, False, False, is_root, is_root, False, False)
        extensions = [
            (x509.BasicConstraints(is_root, None), True),
            (usage, True),
            (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False),
        ]
        if not is_root:
            extensions.append((x509.ExtendedKeyUsage([ExtendedKeyUsageOID.EMAIL_PROTECTION]), False))
        if ocsp_url:
            location = x509.UniformResourceIdentifier(ocsp_url)
            access = x509.AccessDescription(AuthorityInformationAccessOID.OCSP, location)
            extensions.append((x509.AuthorityInformationAccess([access]), False))
        for extension, is_critical in extensions:
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(self._key, hashes.SHA256())
