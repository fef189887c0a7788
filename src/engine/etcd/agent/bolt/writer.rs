//! Writes a file from sorted keys, each page once and full, as a defragmentation would leave it.

use std::collections::BTreeMap;
use std::io::{self, Seek, Write};

use bytes::{BufMut, Bytes};

use super::layout::{
    BRANCH, BUCKET, ELEMENT, FREE_LIST, LEAF, MAGIC, META, PAGE_HEADER, VERSION, checksum,
};

/// bbolt takes it from the file, whatever the machine's is.
const PAGE: usize = 4096;
/// So many of etcd's keys, which are revisions, fill most of a page.
const CHILDREN: usize = 100;
/// Two meta pages and an empty free list come first.
const FIRST_TREE_PAGE: u64 = 3;

pub struct Writer<W> {
    pages: Pages<W>,
    /// The root of each bucket.
    buckets: BTreeMap<Bytes, u64>,
}

/// One bucket. It is a part of the file once it is finished.
pub struct Bucket<'a, W> {
    writer: &'a mut Writer<W>,
    name: Bytes,
    tree: Tree,
}

struct Pages<W> {
    output: W,
    count: u64,
}

#[derive(Default)]
struct Tree {
    flags: u32,
    leaf: Vec<(Bytes, Bytes)>,
    /// Of the leaf's elements, keys and values.
    leaf_bytes: usize,
    /// From the leaves upwards, the first key and the id of each page that has no parent yet.
    orphans: Vec<Vec<(Bytes, u64)>>,
    last_key: Option<Bytes>,
}

impl<W: Write + Seek> Writer<W> {
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(&[0; FIRST_TREE_PAGE as usize * PAGE])?;
        let count = FIRST_TREE_PAGE;
        Ok(Self {
            pages: Pages { output, count },
            buckets: BTreeMap::new(),
        })
    }

    pub fn bucket(&mut self, name: impl Into<Bytes>) -> Bucket<'_, W> {
        Bucket {
            writer: self,
            name: name.into(),
            tree: Tree::default(),
        }
    }

    pub fn finish(mut self) -> io::Result<W> {
        let mut tree = Tree {
            flags: BUCKET,
            ..Tree::default()
        };
        for (name, root) in self.buckets {
            let root_and_sequence = [root.to_le_bytes(), [0; 8]].concat();
            tree.push(&mut self.pages, name, root_and_sequence.into())?;
        }
        let root = tree.finish(&mut self.pages)?;

        let count = std::mem::take(&mut self.pages.count);
        self.pages.output.rewind()?;
        for transaction in [0, 1] {
            let mut meta = Vec::new();
            [MAGIC, VERSION, PAGE as u32, 0]
                .into_iter()
                .for_each(|it| meta.put_u32_le(it));
            [root, 0, 2, count, transaction]
                .into_iter()
                .for_each(|it| meta.put_u64_le(it));
            meta.put_u64_le(checksum(&meta));
            self.pages.write(META, 0, &[&meta])?;
        }
        self.pages.write(FREE_LIST, 0, &[])?;
        Ok(self.pages.output)
    }
}

impl<W: Write> Bucket<'_, W> {
    /// Each key must be above the last.
    pub fn push(&mut self, key: impl Into<Bytes>, value: impl Into<Bytes>) -> io::Result<()> {
        self.tree
            .push(&mut self.writer.pages, key.into(), value.into())
    }

    pub fn finish(self) -> io::Result<()> {
        let root = self.tree.finish(&mut self.writer.pages)?;
        self.writer.buckets.insert(self.name, root);
        Ok(())
    }
}

impl Tree {
    fn push(&mut self, pages: &mut Pages<impl Write>, key: Bytes, value: Bytes) -> io::Result<()> {
        // Kept as a part of the page that it came from, a key would hold that whole page in memory.
        let key = Bytes::copy_from_slice(&key);
        if self
            .last_key
            .replace(key.clone())
            .is_some_and(|last| last >= key)
        {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "its keys are out of order",
            ));
        }
        // A leaf ends where it nearly fills its pages. One value of 4.1 KB alone would take 8.
        let (used, more) = (
            PAGE_HEADER + self.leaf_bytes,
            ELEMENT + key.len() + value.len(),
        );
        let room = used.next_multiple_of(PAGE);
        if used + more > room && room - used <= room / 16 {
            self.end_leaf(pages)?;
        }
        self.leaf_bytes += more;
        self.leaf.push((key, value));
        Ok(())
    }

    fn end_leaf(&mut self, pages: &mut Pages<impl Write>) -> io::Result<()> {
        let leaf = std::mem::take(&mut self.leaf);
        let (mut elements, mut offset) = (Vec::new(), leaf.len() * ELEMENT);
        for (key, value) in &leaf {
            elements.put_u32_le(self.flags);
            for size in [offset, key.len(), value.len()] {
                elements.put_u32_le(narrow(size)?);
            }
            offset = offset - ELEMENT + key.len() + value.len();
        }
        let contents = leaf.iter().flat_map(|(key, value)| [&**key, &**value]);
        let parts = Vec::from_iter([&*elements].into_iter().chain(contents));
        let id = pages.write(LEAF, leaf.len(), &parts)?;
        self.leaf_bytes = 0;
        let first = leaf.into_iter().next().map(|(key, _)| key);
        self.adopt(pages, 0, (first.unwrap_or_default(), id))
    }

    fn adopt(
        &mut self,
        pages: &mut Pages<impl Write>,
        level: usize,
        page: (Bytes, u64),
    ) -> io::Result<()> {
        if level == self.orphans.len() {
            self.orphans.push(Vec::new());
        }
        self.orphans[level].push(page);
        // Two always stay, since bbolt panics when it deletes below a branch that has one child.
        if self.orphans[level].len() == CHILDREN + 2 {
            self.end_branch(pages, level, CHILDREN)?;
        }
        Ok(())
    }

    fn end_branch(
        &mut self,
        pages: &mut Pages<impl Write>,
        level: usize,
        count: usize,
    ) -> io::Result<()> {
        let children = Vec::from_iter(self.orphans[level].drain(..count));
        let (mut elements, mut offset) = (Vec::new(), count * ELEMENT);
        for (key, id) in &children {
            elements.put_u32_le(narrow(offset)?);
            elements.put_u32_le(narrow(key.len())?);
            elements.put_u64_le(*id);
            offset = offset - ELEMENT + key.len();
        }
        let keys = children.iter().map(|(key, _)| &**key);
        let id = pages.write(
            BRANCH,
            count,
            &Vec::from_iter([&*elements].into_iter().chain(keys)),
        )?;
        self.adopt(pages, level + 1, (children[0].0.clone(), id))
    }

    /// Returns its root.
    fn finish(mut self, pages: &mut Pages<impl Write>) -> io::Result<u64> {
        self.end_leaf(pages)?;
        let mut level = 0;
        while self.orphans[level].len() > 1 {
            self.end_branch(pages, level, self.orphans[level].len())?;
            level += 1;
        }
        Ok(self.orphans[level][0].1)
    }
}

impl<W: Write> Pages<W> {
    /// Returns its id.
    fn write(&mut self, kind: u16, elements: usize, parts: &[&[u8]]) -> io::Result<u64> {
        let bytes = PAGE_HEADER + parts.iter().map(|part| part.len()).sum::<usize>();
        let (id, length) = (self.count, bytes.div_ceil(PAGE));
        let mut header = Vec::with_capacity(PAGE_HEADER);
        header.put_u64_le(id);
        header.put_u16_le(kind);
        header.put_u16_le(narrow(elements)?);
        header.put_u32_le(narrow(length - 1)?);
        self.output.write_all(&header)?;
        parts
            .iter()
            .try_for_each(|part| self.output.write_all(part))?;
        self.output.write_all(&[0; PAGE][..length * PAGE - bytes])?;
        self.count += length as u64;
        Ok(id)
    }
}

fn narrow<T: TryFrom<usize>>(number: usize) -> io::Result<T> {
    T::try_from(number).map_err(|_| io::Error::other("a value is too large for bbolt"))
}
