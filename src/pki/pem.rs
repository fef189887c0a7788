//! Reads PEM as people write it: with CRLF, a BOM, indentation, comments, or several blocks.

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Error;

/// Every certificate in `pem`, in order. There is at least one.
pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates = CertificateDer::pem_slice_iter(tidy(pem).as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .map_err(damaged)?;
    if certificates.is_empty() {
        return Err(Error::NoCertificate);
    }
    Ok(certificates)
}

/// The first private key in `pem`.
pub fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, Error> {
    let text = tidy(pem);
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(Error::EncryptedKey);
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| match error {
        pem::Error::NoItemsFound => Error::NoKey,
        other => damaged(other),
    })
}

pub fn encode_certificate(der: &[u8]) -> String {
    encode("CERTIFICATE", der)
}

pub fn encode_key(key: &PrivateKeyDer<'_>) -> String {
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    encode(label, key.secret_der())
}

fn encode(label: &str, der: &[u8]) -> String {
    let config = ::pem::EncodeConfig::new().set_line_ending(::pem::LineEnding::LF);
    ::pem::encode_config(&::pem::Pem::new(label, der), config)
}

/// A BOM may stand before any block, since bundles are made by joining files, and a file that
/// lacks its last newline runs into the next.
fn tidy(pem: &[u8]) -> String {
    crate::text::decode(pem)
        .replace('\u{feff}', "")
        .replace("----------BEGIN ", "-----\n-----BEGIN ")
        .split(['\r', '\n'])
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .flat_map(|line| [line, "\n"])
        .collect()
}

/// The library's own messages quote the input, which may be a key.
fn damaged(error: pem::Error) -> Error {
    Error::DamagedPem(match error {
        pem::Error::MissingSectionEnd { .. } => "a block has no END line",
        pem::Error::IllegalSectionStart { .. } => "a BEGIN line is malformed",
        _ => "a block is not base64",
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::pki::Authority;

    fn authority() -> Authority {
        Authority::generate("test", jiff::Timestamp::now(), Duration::from_secs(60)).unwrap()
    }

    #[test]
    fn untidy_pem_reads_as_the_clean_one() {
        let authority = authority();
        type Untidy = fn(&str) -> String;
        let cases: [(&str, Untidy); 6] = [
            ("CRLF", |pem| pem.replace('\n', "\r\n")),
            ("a BOM", |pem| format!("\u{feff}{pem}")),
            ("comments", |pem| {
                format!("# ours\nBag Attributes\n{pem}end")
            }),
            ("indentation", |pem| pem.replace('\n', " \n    ")),
            ("no last newline", |pem| pem.trim_end().to_owned()),
            ("EC parameters first", |pem| {
                let block = "EC PARAMETERS-----";
                format!("-----BEGIN {block}\nBggqhkjOPQMBBw==\n-----END {block}\n{pem}")
            }),
        ];
        let (certificate, key) = (authority.certificate_pem(), authority.key_pem());
        for (case, untidy) in cases {
            assert_eq!(
                certificates(untidy(certificate).as_bytes()).unwrap(),
                certificates(certificate.as_bytes()).unwrap(),
                "{case}"
            );
            assert_eq!(
                private_key(untidy(&key).as_bytes()).unwrap(),
                private_key(key.as_bytes()).unwrap(),
                "{case}"
            );
            let bundle = untidy(certificate).replace("end", "end\n").repeat(2);
            assert_eq!(certificates(bundle.as_bytes()).unwrap().len(), 2, "{case}");
        }
    }

    #[test]
    fn utf_16_reads_as_utf_8_does() {
        let key = authority().key_pem();
        let windows = format!("\u{feff}{key}").replace('\n', "\r\n");
        for bytes_of in [u16::to_le_bytes, u16::to_be_bytes] {
            let wide = Vec::from_iter(windows.encode_utf16().flat_map(bytes_of));
            assert_eq!(
                private_key(&wide).unwrap(),
                private_key(key.as_bytes()).unwrap()
            );
        }
    }

    #[test]
    fn a_refusal_names_the_cause() {
        let authority = authority();
        let key = authority.key_pem();
        for (pem, cause) in [
            (String::new(), "no private key"),
            (authority.certificate_pem().to_owned(), "no private key"),
            (key.replace("PRIVATE", "ENCRYPTED PRIVATE"), "encrypted"),
            (key[..100].to_owned(), "no END line"),
            (key.replacen('M', "!", 1), "not base64"),
        ] {
            let error = private_key(pem.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        let error = certificates(key.as_bytes()).unwrap_err();
        assert!(matches!(error, Error::NoCertificate), "{error}");
    }
}
