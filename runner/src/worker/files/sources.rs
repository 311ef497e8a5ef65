//! Where a run's helper modules can be: its files, its session's folder, and its mounts.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::OpenOptionsSyncExt;
use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions};

use super::given::{Content, GivenFile, normalise};
use super::mounts::Mounts;

/// They are searched in the order of the fields.
pub struct Sources<'a> {
    pub files: &'a [GivenFile],
    pub session: Option<Arc<Dir>>,
    pub mounts: Arc<Mounts>,
}

impl Sources<'_> {
    /// The start of the regular file at a relative path, if there is one. No link leads out of
    /// the folder that it is in. Blocks.
    pub fn read(&self, path: &str, most: u64) -> io::Result<Option<Vec<u8>>> {
        let path = Path::new(path);
        let given = self.files.iter().find(|it| normalise(&it.path).is_ok_and(|at| at == path));
        let is_named = |at: &str| Path::new(at).file_name() == Some(path.as_os_str());
        let mounted = self.mounts.all.iter().find(|it| !it.is_folder && is_named(&it.path));
        let open = |folder: Arc<Dir>| {
            let file = folder.open_with(path, OpenOptions::new().read(true).nonblock(true)).ok()?;
            file.metadata().ok()?.is_file().then(|| file.into_std())
        };
        let source: Box<dyn Read> = match given.map(|file| &file.content) {
            Some(Content::Data(data)) => Box::new(&data[..]),
            Some(Content::Host(host)) => Box::new(std::fs::File::open(host)?),
            None => match (self.folders().find_map(open), mounted) {
                (Some(file), _) => Box::new(file),
                (None, Some(mount)) => Box::new(std::fs::File::open(&mount.host)?),
                (None, None) => return Ok(None),
            },
        };
        let mut content = Vec::new();
        source.take(most).read_to_end(&mut content).map(|_| Some(content))
    }

    /// Blocks.
    pub fn has_folder(&self, path: &str) -> bool {
        let is_within = |at: PathBuf| at.parent().is_some_and(|above| above.starts_with(path));
        self.files.iter().any(|file| normalise(&file.path).is_ok_and(is_within))
            || self.folders().any(|folder| folder.is_dir(path))
    }

    fn folders(&self) -> impl Iterator<Item = Arc<Dir>> {
        let tops = self.mounts.all.iter().filter(|it| it.is_folder).map(|it| it.host.clone());
        let mounted = self.mounts.working_directory(false).into_iter().chain(tops);
        let opened =
            mounted.filter_map(|host| Dir::open_ambient_dir(host, ambient_authority()).ok());
        self.session.clone().into_iter().chain(opened.map(Arc::new))
    }
}
