variable "name" {}
variable "target" {}

resource "kubernetes_ingress_v1" "this" {
  metadata { name = "${var.name}-route" }
  spec {
    rule {
      host = "${var.name}.localhost"
      http {
        path {
          path      = "/"
          path_type = "Prefix"
          backend {
            service {
              name = var.target
              port { name = "http" }
            }
          }
        }
      }
    }
  }
}
