//! The credentials that `docker login` has stored for a registry.

use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::secrets::RegistryAuth;

/// Docker keeps the credentials for Docker Hub under this key.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

pub struct Credentials {
    pub auth: RegistryAuth,
    /// What was sent, for the error if the registry refuses. It never quotes a secret.
    pub description: &'static str,
}

/// A public image needs no credentials, so a failure to get them is no error yet.
pub fn stored_for(registry: &str) -> Credentials {
    let mut found = Err(CredentialRetrievalError::NoCredentialConfigured);
    if registry == "docker.io" {
        found = docker_credential::get_credential(DOCKER_HUB_KEY);
    }
    if found.is_err() {
        found = docker_credential::get_credential(registry);
    }
    let description = match found {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            return Credentials {
                auth: RegistryAuth::Basic(user, password),
                description: "with Docker's stored credentials",
            };
        }
        Ok(DockerCredential::IdentityToken(_)) => {
            "without credentials, as s3diode cannot use Docker's identity token"
        }
        Err(
            CredentialRetrievalError::ConfigNotFound
            | CredentialRetrievalError::ConfigReadError
            | CredentialRetrievalError::NoCredentialConfigured,
        ) => "without credentials",
        // The library's message would quote the helper's output, which may hold a secret.
        Err(_) => "without credentials, as Docker's settings or its credential helper gave none",
    };
    Credentials {
        auth: RegistryAuth::Anonymous,
        description,
    }
}
