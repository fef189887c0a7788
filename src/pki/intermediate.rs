//! A CA that a user gives us, set apart from the certificates above it.

use jiff::Timestamp;
use rustls::pki_types::CertificateDer;

use super::{Authority, Certificate, Error, KeyAndCertificate, Leaf, Trust, pem};

/// All three are PEM, spelt alike however they were written.
pub struct Intermediate {
    pub certificate: String,
    pub key: String,
    pub chain: String,
}

impl Intermediate {
    /// It is kept in a record.
    pub const MOST_BYTES: usize = 16 << 10;

    /// From the files of a Secret as cert-manager writes it. It must be able to issue `leaf` now.
    pub fn read(
        tls_crt: &[u8],
        tls_key: &[u8],
        ca_crt: &[u8],
        leaf: &Leaf,
        now: Timestamp,
    ) -> Result<Self, Error> {
        if tls_crt.len() + ca_crt.len() > Self::MOST_BYTES {
            return Err(Error::TooLarge);
        }
        let authority = Authority::from_pem(tls_crt, tls_key)?;
        let mut chain = pem::certificates(tls_crt)?;
        if !ca_crt.trim_ascii().is_empty() {
            chain.extend(pem::certificates(ca_crt)?);
        }
        let is_own = |der: &mut CertificateDer<'_>| {
            Certificate::from_der(der).is_ok_and(|it| authority.has_key_of(&it))
        };
        let own = Vec::from_iter(chain.extract_if(.., is_own));
        let own = own.first().ok_or(Error::KeyMismatch)?;
        check_can_issue(own, now)?;
        chain.dedup();

        let intermediate = Self {
            certificate: pem::encode_certificate(own),
            key: authority.key_pem(),
            chain: chain
                .iter()
                .map(|der| pem::encode_certificate(der))
                .collect(),
        };
        // As every member will open it.
        let kept = Authority::from_pem(
            intermediate.certificate.as_bytes(),
            intermediate.key.as_bytes(),
        )?;
        let issued = kept.issue(leaf, now)?;
        let verification = KeyAndCertificate::from_pem(
            issued.certificate_pem.as_bytes(),
            issued.key_pem.as_bytes(),
        )?;
        let trust = Trust::from_pem(intermediate.certificate.as_bytes())?;
        trust
            .verify_client(verification.chain())
            .map_err(Error::Constrained)?;
        Ok(intermediate)
    }
}

fn check_can_issue(der: &[u8], now: Timestamp) -> Result<(), Error> {
    let Certificate {
        not_before,
        not_after,
        ..
    } = Certificate::from_der(der)?;
    if !(not_before..not_after).contains(&now) {
        return Err(Error::OutOfDate(not_before, not_after));
    }
    let is_allowed = x509_parser::parse_x509_certificate(der).is_ok_and(|(_, parsed)| {
        let signs = parsed
            .key_usage()
            .is_ok_and(|it| it.is_none_or(|it| it.value.key_cert_sign()));
        let purposes = parsed.extended_key_usage();
        signs
            && purposes.is_ok_and(|it| {
                it.is_none_or(|it| it.value.any || (it.value.server_auth && it.value.client_auth))
            })
    });
    is_allowed.then_some(()).ok_or(Error::WrongUsage)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{
        BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa,
        Issuer, KeyPair, NameConstraints, date_time_ymd,
    };

    use super::*;
    use crate::pki::Usage;

    /// The root's certificate, and the certificate and key of what it has issued.
    fn company(edit: impl FnOnce(&mut CertificateParams)) -> [String; 3] {
        let authority = |name: &str| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            (params, KeyPair::generate().unwrap())
        };
        let ((root, root_key), (mut team, key)) = (authority("root"), authority("team"));
        let root_pem = root.self_signed(&root_key).unwrap().pem();
        edit(&mut team);
        let team = team.signed_by(&key, &Issuer::new(root, root_key)).unwrap();
        [root_pem, team.pem(), key.serialize_pem()]
    }

    fn read(tls_crt: &str, tls_key: &str, ca_crt: &str) -> Result<Intermediate, Error> {
        let leaf = Leaf {
            common_name: "orders-east".to_owned(),
            names: vec!["orders.data.svc".to_owned()],
            usage: Usage::ServerAndClient,
            lifetime: Duration::from_hours(1),
        };
        Intermediate::read(
            tls_crt.as_bytes(),
            tls_key.as_bytes(),
            ca_crt.as_bytes(),
            &leaf,
            Timestamp::now(),
        )
    }

    #[test]
    fn the_root_is_set_apart_wherever_it_was_written() {
        let [root, team, key] = company(|_| {});
        let windows = format!("\u{feff}{team}{root}").replace('\n', "\r\n");
        for (tls_crt, ca_crt) in [
            (&team, &*root),
            (&windows, ""),
            (&(root.clone() + &team), &*root),
        ] {
            let read = read(tls_crt, &key, ca_crt).unwrap();
            assert_eq!((read.certificate, read.chain), (team.clone(), root.clone()));
        }
    }

    #[test]
    fn keys_and_names_as_openssl_writes_them_can_issue() {
        let openssl = |line: String, input: &str| {
            let mut shell = std::process::Command::new("sh");
            let output = shell
                .args(["-c", &format!("printf %s \"$0\" | openssl {line}"), input])
                .output()
                .unwrap();
            assert!(
                output.status.success(),
                "{output:?}; `make tools` installs openssl"
            );
            String::from_utf8(output.stdout).unwrap()
        };
        for generate in [
            "genrsa -traditional 2048",
            "genrsa 2048",
            "ecparam -genkey -name secp384r1",
            "genpkey -algorithm ed25519",
        ] {
            let key = openssl(generate.to_owned(), "");
            let subject = "/DC=com/DC=acme/OU=a/OU=b/CN=issuing";
            let certificate = openssl(
                format!(
                    "req -x509 -key /dev/stdin -subj {subject} -addext basicConstraints=critical,CA:TRUE -config /dev/null"
                ),
                &key,
            );
            assert!(read(&certificate, &key, "").is_ok(), "{generate}");
        }
    }

    #[test]
    fn what_cannot_issue_is_refused_with_its_cause() {
        type Edit = fn(&mut CertificateParams);
        let cases: [(Edit, &str); 5] = [
            (
                |it| it.not_after = date_time_ymd(2001, 1, 1),
                "is valid only from",
            ),
            (
                |it| it.not_before = date_time_ymd(3001, 1, 1),
                "is valid only from",
            ),
            (|it| it.is_ca = IsCa::ExplicitNoCa, "is not a CA's"),
            (
                |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth],
                "both servers and clients",
            ),
            (
                |it| {
                    it.name_constraints = Some(NameConstraints {
                        permitted_subtrees: vec![GeneralSubtree::DnsName("example.com".to_owned())],
                        excluded_subtrees: Vec::new(),
                    });
                },
                "name constraints",
            ),
        ];
        for (edit, expected) in cases {
            let [root, team, key] = company(edit);
            let error = read(&team, &key, &root).err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        }
        let ([root, team, _], [.., other_key]) = (company(|_| {}), company(|_| {}));
        assert!(matches!(
            read(&team, &other_key, &root),
            Err(Error::KeyMismatch)
        ));
    }
}
