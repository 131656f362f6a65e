import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { HOST } from '../process/ports.js'
import { exec } from '../programs/host.js'

export interface Certificate {
  certFile: string
  keyFile: string
  pem: string
}

/** A self-signed certificate for loopback, valid for two days. */
export async function createCertificate(folder: string): Promise<Certificate> {
  const certFile = join(folder, 'cert.pem')
  const keyFile = join(folder, 'key.pem')
  await exec('openssl', [
    ...['req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-days', '2', '-subj', '/CN=localhost'],
    ...['-addext', `subjectAltName=DNS:localhost,IP:${HOST}`, '-keyout', keyFile, '-out', certFile],
  ])
  return { certFile, keyFile, pem: await readFile(certFile, 'utf8') }
}
