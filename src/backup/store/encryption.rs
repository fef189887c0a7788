//! Encrypts backups in age's format, so that the program `age` opens them too.

use std::io::{self, BufRead, Read, Write};

use age::armor::ArmoredReader;
use age::stream::StreamWriter;
use age::{pq, x25519};
use anyhow::{anyhow, ensure};

use super::error::Locked;
use crate::text;

/// In the user's Secret.
pub const KEY_FILE: &str = "age.key";
/// Enough of a public key to tell it from the user's others, and to find it in their file.
const KEY_NAME_LENGTH: usize = 16;

/// The first identity encrypts, and any decrypts. With none, backups are written as they are.
#[derive(Default)]
pub struct Keyring {
    keys: Vec<Key>,
    /// Where they are from.
    place: String,
}

struct Key {
    /// The start of the public key.
    name: String,
    identity: Box<dyn age::Identity + Send + Sync>,
    recipient: Box<dyn age::Recipient + Send + Sync>,
}

impl Key {
    fn parse(line: &str) -> Option<Self> {
        let line = line.to_ascii_uppercase();
        let classic = line.parse::<x25519::Identity>().ok();
        let post_quantum = line.parse::<pq::Identity>().ok();
        (classic.map(|identity| Self::new(identity.to_public(), identity)))
            .or(post_quantum.map(|identity| Self::new(identity.to_public(), identity)))
    }

    fn new(
        recipient: impl age::Recipient + ToString + Send + Sync + 'static,
        identity: impl age::Identity + Send + Sync + 'static,
    ) -> Self {
        let mut name = recipient.to_string();
        name.truncate(KEY_NAME_LENGTH);
        Self {
            name,
            identity: Box::new(identity),
            recipient: Box::new(recipient),
        }
    }
}

impl Keyring {
    /// From what `age-keygen` writes. An error never quotes a line, which may be most of a key.
    pub fn parse(file: &[u8], place: String) -> anyhow::Result<Self> {
        let mut keys = Vec::new();
        for (index, line) in text::decode(file).lines().map(str::trim).enumerate() {
            if line.is_empty() || line.starts_with('#') || line.starts_with("Public key: ") {
                continue;
            }
            keys.push(Key::parse(line).ok_or_else(|| {
                let what = if line.starts_with("age1") {
                    "a public key, which cannot decrypt"
                } else {
                    "no identity that begins with AGE-SECRET-KEY-, or is mistyped"
                };
                let number = index + 1;
                anyhow!("line {number} of {place} is {what}; give what `age-keygen` writes")
            })?);
        }
        ensure!(
            !keys.is_empty(),
            "{place} has no identity; make one with `age-keygen`"
        );
        Ok(Self { keys, place })
    }

    /// The name of the key that new backups are encrypted to.
    pub fn key(&self) -> Option<&str> {
        self.names().next()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(|key| key.name.as_str())
    }

    pub fn has(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// Says what to do about a key that it does not have.
    pub fn lacks(&self, key: Option<&str>) -> String {
        let key = key.map_or("a key".to_owned(), |name| format!("the key {name}…"));
        match self.keys.is_empty() {
            true => format!("{key}, and none was given; set encryptionSecretName"),
            false => format!("{key}, which {} lacks; add it there", self.place),
        }
    }

    pub fn encrypt<W: Write>(&self, output: W) -> anyhow::Result<Sealed<W>> {
        let Some(key) = self.keys.first() else {
            return Ok(Sealed::Plain(output));
        };
        let encryptor = age::Encryptor::with_recipients([&*key.recipient as _].into_iter())?;
        Ok(Sealed::Encrypted(encryptor.wrap_output(output)?.into()))
    }

    /// Fails with [`Locked`] if no identity fits. `key` is the one that the object's name or
    /// manifest gives, and if we have that, the fault is the object's.
    pub fn decrypt<R: BufRead>(
        &self,
        input: R,
        url: &str,
        key: Option<&str>,
    ) -> io::Result<impl Read + use<R>> {
        let identities = self.keys.iter().map(|key| &*key.identity as _);
        let opened = age::Decryptor::new_buffered(ArmoredReader::new(input))
            .and_then(|decryptor| decryptor.decrypt(identities));
        opened.map_err(|error| match error {
            age::DecryptError::Io(error) => error,
            age::DecryptError::NoMatchingKeys if !key.is_some_and(|key| self.has(key)) => {
                io::Error::other(Locked(format!("{url} is encrypted to {}", self.lacks(key))))
            }
            other => io::Error::other(other.to_string()),
        })
    }
}

/// Passes what is written on to `W`, encrypted if there is a key.
pub enum Sealed<W> {
    Plain(W),
    Encrypted(Box<StreamWriter<W>>),
}

impl<W: Write> Sealed<W> {
    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::Plain(output) => Ok(output),
            Self::Encrypted(writer) => writer.finish(),
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(output) => output,
            Self::Encrypted(writer) => writer,
        }
    }
}

impl<W: Write> Write for Sealed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}

#[cfg(test)]
mod tests {
    use age::secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn a_key_file_is_read_however_it_was_saved() {
        let identity = pq::Identity::generate();
        let (secret, public) = (identity.to_string(), identity.to_public());
        let clean = format!("# public key: {public}\n{}\n", secret.expose_secret());
        let utf_16 = format!("\u{feff}{clean}");
        for file in [
            clean.clone().into_bytes(),
            format!("\u{feff}{}", clean.replace('\n', " \r\n")).into_bytes(),
            format!("Public key: {public}\n{clean}").into_bytes(),
            utf_16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ] {
            let keyring = Keyring::parse(&file, "the file".to_owned()).unwrap();
            assert!(public.to_string().starts_with(keyring.key().unwrap()));
        }
    }

    #[test]
    fn a_wrong_key_file_is_named_and_never_quoted() {
        let identity = pq::Identity::generate();
        let secret = identity.to_string().expose_secret().to_owned();
        for (file, words) in [
            (String::new(), "has no identity"),
            (identity.to_public().to_string(), "a public key"),
            (format!("{secret}\n{}", &secret[..70]), "line 2 of the file"),
        ] {
            let said = Keyring::parse(file.as_bytes(), "the file".to_owned())
                .err()
                .unwrap()
                .to_string();
            assert!(
                said.contains(words) && !said.contains(&secret[20..40]),
                "{said}"
            );
        }
    }
}
