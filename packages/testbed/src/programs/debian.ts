import { existsSync, readdirSync } from 'node:fs'
import { mkdir, readFile, rm, writeFile } from 'node:fs/promises'
import { delimiter, join } from 'node:path'
import { fetchOnce } from './fetch-folder.js'
import { exec, onHost, which } from './host.js'
import type { Route } from './program.js'

function children(folder: string): string[] {
  return existsSync(folder) ? readdirSync(folder).map((name) => join(folder, name)) : []
}

/** Unpacks packages and the dependencies that the system lacks. With state of its own, apt needs no root. */
async function unpack(packages: string[], root: string): Promise<void> {
  const state = join(root, 'apt')
  await mkdir(join(state, 'lists/partial'), { recursive: true })
  await mkdir(join(state, 'archives/partial'), { recursive: true })
  const apt = [
    `Dir::State::lists=${state}/lists`,
    `Dir::Cache=${state}`,
    `Dir::Cache::archives=${state}/archives`,
    'Debug::NoLocking=1',
  ].flatMap((option) => ['-o', option])
  await exec('apt-get', [...apt, '-qq', 'update'])
  const download = ['install', '--download-only', '--reinstall', '--no-install-recommends']
  await exec('apt-get', [...apt, '-qq', ...download, ...packages])
  for (const file of children(join(state, 'archives'))) {
    if (file.endsWith('.deb')) await exec('dpkg', ['-x', file, root])
  }
  await rm(state, { recursive: true })
  await relocateErlang(join(root, 'usr/lib/erlang/bin/erl'))
}

/** Debian's launcher names the system's folder, and heeds no variable. */
async function relocateErlang(launcher: string): Promise<void> {
  if (!existsSync(launcher)) return
  const script = await readFile(launcher, 'utf8')
  await writeFile(launcher, script.replaceAll('ROOTDIR=/usr/lib/erlang', 'ROOTDIR=$(realpath "$progdir/..")'))
}

export const debianRoute: Route = {
  offers: async (program) => program.debian !== undefined && which('apt-get') !== undefined,
  async install(program) {
    const root = await fetchOnce('debian', program, (folder) => unpack(program.debian ?? [], folder))
    const executables = [
      ...children(join(root, 'usr/lib/postgresql')).map((release) => join(release, 'bin')),
      ...['usr/lib/rabbitmq/bin', 'usr/lib/erlang/bin', 'usr/bin', 'usr/sbin'].map((bin) => join(root, bin)),
    ]
    const libraries = ['usr/lib', 'lib']
      .flatMap((lib) => [join(root, lib), ...children(join(root, lib))])
      .filter((folder) => /(\/lib|-linux-gnu)$/.test(folder))
    return { ...onHost(program, executables, { LD_LIBRARY_PATH: libraries.join(delimiter) }), root }
  },
}
